"""Arguments and options that several commands share, so that they are named and described alike."""

from pathlib import Path
from typing import Annotated, Any

import typer


def out_option(metavar: str, help: str) -> Any:
    """Where a command writes."""
    return typer.Option("--out", "-o", metavar=metavar, help=help)


DatasetArgument = Annotated[Path, typer.Argument(metavar="DS", help="The dataset's folder.")]
DATASET_OUT = out_option("DS", "The dataset's folder.")
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on standard output.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done; write nothing.")]
Whole = Annotated[bool, typer.Option("--whole", help="Take the frames of build-crops --whole, not crops.")]
SplitList = Annotated[Path | None, typer.Option(metavar="FILE", help="This split's names, one a line.")]

Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="Workers.  [default: one a core]")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster, which shares the folders.")
]
Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Where networks run: cpu, cuda or cuda:N.  [default: a GPU, if any]"),
]

Cfa = Annotated[
    str | None, typer.Option(metavar="NAME", help="Bayer pattern of bare mosaics that have no JSON, as RGGB.")
]
Black = Annotated[
    float | None, typer.Option(metavar="LEVEL", help="Black level of bare mosaics that have no JSON.")
]
White = Annotated[
    float | None, typer.Option(metavar="LEVEL", help="White level of bare mosaics that have no JSON.")
]

MinNcc = Annotated[
    float | None, typer.Option(metavar="X", help="Reject crops whose NCC is lower.  [default: 0.5]")
]
MaxMisalignment = Annotated[
    float | None, typer.Option(metavar="PIXELS", help="Reject crops that are further off.  [default: 1.25]")
]
MaxChanged = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="Reject crops of which more is another scene.  [default: 0.45]"),
]


def say(message: str) -> None:
    """Print on standard error, where messages go."""
    typer.echo(message, err=True)
