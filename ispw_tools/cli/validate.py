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
        typer.Option(help="How long the tiny network learns: short takes seconds, and none only checks."),
    ] = "full",
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The page to write.  [default: DS/validation.html]")
    ] = None,
    jobs: Jobs = None,
    as_json: Json = False,
) -> None:
    """Say whether a dataset can be learned from, what is wrong, and where.

    It looks for swapped red and blue, a wrong Bayer phase, wrong black and white levels, shuffled pairs,
    shifted or linear targets, stray exposures and wrong illuminants, then trains a tiny network. It takes
    under five minutes. It needs no source files, but compares each bracket's frames if they are still
    there. The exit status is 1 on a fault.

    Example: ispw-tools validate ds --training short
    """
    from ispw_tools.validate import verdict

    found = verdict.validate_dataset(dataset, training=training, report=report, jobs=jobs, progress=True)
    typer.echo(json.dumps(found.to_dict(), indent=2) if as_json else found)
    raise typer.Exit(0 if found.sound else 1)
