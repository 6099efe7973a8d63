"""The `ispw-tools` command. Each module here parses, calls one public function and prints."""

import errno
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from ispw_tools.cli import (
    benchmark,
    crops,
    curate,
    demo,
    importing,
    inspect,
    night,
    pages,
    training,
    validate,
)
from ispw_tools.errors import IspwError, UsageError

STAGES = {
    "Start": ("demo", "inspect"),
    "Make a dataset": ("build-crops", "night", "annotate", "import", "relink"),
    "Curate and check it": ("report", "review", "filter", "split", "validate", "verify"),
    "Use it": ("train", "render", "benchmark", "export"),
}
"""The commands, in the order of a user's work."""


class _ByStage(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for stage, names in STAGES.items():
            with formatter.section(stage):
                formatter.write_dl(
                    [(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names]
                )


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # slow to import

        typer.echo(f"ispw-tools {version('ispw-tools')}")
        raise typer.Exit


app = typer.Typer(
    cls=_ByStage,
    epilog="ispw-tools COMMAND --help gives a command's options and an example.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for _module in (benchmark, crops, curate, demo, importing, inspect, night, pages, training, validate):
    app.add_typer(_module.app)


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Build, curate and check training data for learned camera ISPs."""


def main(arguments: list[str] | None = None) -> None:
    """Run a command and exit: with 0 when done, 1 on a fault, 2 on a wrong call."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A Windows pipe's own encoding has no Δ or 夜, and a file's name may be no text at all.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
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
