"""What comes in: the schema, what each value means, and the readers of requests and files."""
