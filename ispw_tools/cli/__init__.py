"""The `ispw-tools` command. Each module here parses, calls one public function and prints."""

import errno
import sys
from importlib import import_module
from pkgutil import iter_modules

import typer

from ispw_tools.errors import IspwError, UsageError

app = typer.Typer(
    help="Build, curate and check training data for learned camera ISPs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _module in iter_modules(__path__):
    if _commands := getattr(import_module(f"{__name__}.{_module.name}"), "app", None):
        app.add_typer(_commands)


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with 0 when done, 1 on a fault, 2 on a wrong call."""
    try:
        app(arguments, prog_name="ispw-tools")
    except IspwError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some disk space" if full else "Check the path and its permissions"
        print(f"Error: {error}. {remedy}, then run the same command again.", file=sys.stderr)
        sys.exit(1)
