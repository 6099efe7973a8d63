"""Arguments and options that several commands share, so that they are named alike."""

from pathlib import Path
from typing import Annotated

import typer

DatasetArgument = Annotated[Path, typer.Argument(metavar="DS", help="The dataset's folder.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Worker processes.  [default: one a core]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, which shares the folders.")
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
Cfa = Annotated[str | None, typer.Option(help="Bayer pattern of bare mosaics that have no JSON, as RGGB.")]
Black = Annotated[float | None, typer.Option(help="Black level of bare mosaics that have no JSON.")]
White = Annotated[float | None, typer.Option(help="White level of bare mosaics that have no JSON.")]


def say(message: str) -> None:
    """Print on standard error, where messages go."""
    typer.echo(message, err=True)
