"""Commands that measure models."""

import typer

commands = typer.Typer()
