"""Commands that keep a model up to date."""

import typer

commands = typer.Typer()
