"""From checked payments to the numbers that a model reads."""
