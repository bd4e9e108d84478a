"""The only part that knows HTTP: a supervisor, its uvicorn workers, and the routes that they answer."""
