"""The console at GET /: its files, in `static`, and the admin routes that it reads."""
