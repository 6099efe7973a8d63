"""The commands of `ispw-tools`, for tests that hold all of them to a rule."""

import typer

from ispw_tools.cli import app


def commands(group=None, words=()):
    """Each command, with the words that call it."""
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, (*words, name))
        else:
            yield (*words, name), command
