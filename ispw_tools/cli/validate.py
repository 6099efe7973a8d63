"""`ispw-tools validate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ispw_tools.cli.options import DatasetArgument, Jobs, Json

app = typer.Typer()


@app.command()
def validate(
    dataset: DatasetArgument,
    training: Annotated[
        Literal["full", "short", "none"],
        typer.Option(help="How long the tiny network may learn: short takes seconds, and none only checks."),
    ] = "full",
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Read every capture of a large dataset, however long it takes.")
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The page to write.  [default: DS/validation.html]")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Say whether a dataset can be learned from, what is wrong, and where.

    It looks for swapped red and blue, a wrong Bayer phase, wrong black and white levels, shuffled pairs,
    shifted or linear targets, stray exposures and wrong illuminants, then trains a tiny network. On two
    cores it takes under five minutes, by reading a sample of a large dataset. It needs no source files,
    but compares each bracket's frames if they are still there. The exit status is 1 on a fault.

    \b
    Example:
      ispw-tools validate ds --training short
    """
    from ispw_tools.validate.verdict import validate_dataset

    found = validate_dataset(dataset, training=training, thorough=thorough, report=report, jobs=jobs)
    typer.echo(json.dumps(found.to_dict(), indent=2) if as_json else found)
    raise typer.Exit(0 if found.sound else 1)
