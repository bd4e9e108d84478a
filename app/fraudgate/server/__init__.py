"""The processes and sockets that run the HTTP application."""
