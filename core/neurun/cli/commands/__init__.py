"""One module per command, named after it with underscores for dashes. Each has a typer function `command`."""
