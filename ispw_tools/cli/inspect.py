"""`ispw-tools inspect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ispw_tools.cli.options import Black, Cfa, Jobs, Json, White

app = typer.Typer()


@app.command()
def inspect(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE", help="RAW files, mosaics, photos, or folders of them.")
    ],
    as_json: Json = False,
    cfa: Cfa = None,
    black: Black = None,
    white: White = None,
    jobs: Jobs = None,
) -> None:
    """Show what is read from camera files, and whether they can be used.

    The exit status is 1 if any cannot.

    \b
    Example:
      ispw-tools inspect card/phone/IMG_0001.dng card/dslr/DSC_0001.JPG
    """
    from ispw_tools.camera.inspect import describe, inspect_files

    inspected = inspect_files(files, cfa=cfa, black=black, white=white, jobs=jobs)
    typer.echo(json.dumps(inspected, indent=2) if as_json else "\n\n".join(map(describe, inspected)))
    raise typer.Exit(0 if all(findings["usable"] for findings in inspected) else 1)
