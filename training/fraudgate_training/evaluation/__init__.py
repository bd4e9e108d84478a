"""Measuring a bundle's models, and the report that shows the result."""
