"""`ispw-tools demo`."""

from pathlib import Path
from typing import Annotated

import typer

from ispw_tools.cli.options import Jobs, out_option, say

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, out_option("DIR", "The folder to work in.")] = Path("ispw-demo"),
    photos: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Photographs to use as scenes.  [default: scikit-image's]"),
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Run every flow once, on a small simulated shoot.

    \b
    Example:
      ispw-tools demo -o try --photos holiday
    """
    from ispw_tools.demo import run_demo

    done = run_demo(out, photos, jobs=jobs)
    say(f"\nOpen {done.crops.report}\nThen try: ispw-tools annotate {done.night}")
    raise typer.Exit(0 if done.verdict.sound else 1)
