"""`train` and `render`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from ispw_tools.cli.options import Black, Cfa, DatasetArgument, Device, White, out_option, say
from ispw_tools.errors import UsageError

app = typer.Typer()


@app.command("train")
def train_command(
    dataset: DatasetArgument,
    out: Annotated[Path, out_option("RUN", "The run's folder.")],
    model: Annotated[
        str, typer.Option(metavar="NAME", help="ispw, liteispnet, cbunet, or package.module:Class.")
    ] = "ispw",
    size: Annotated[
        str, typer.Option(metavar="tiny|paper", help="tiny takes minutes on a CPU; paper needs a GPU.")
    ] = "tiny",
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Change a setting; docs/training.md lists them."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Stretch or shrink all phases to this total.")
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, max=2**63 - 1, metavar="N", help="Seeds weights and batches.")
    ] = 0,
    init: Annotated[Path | None, typer.Option(metavar="RUN", help="Start from this run's weights.")] = None,
    device: Device = None,
    mixed: Annotated[bool, typer.Option(help="Mixed precision, on a GPU.")] = True,
    compile: Annotated[bool | None, typer.Option(help="Use torch.compile.  [default: on a GPU]")] = None,
    jobs: Annotated[
        int | None,
        typer.Option(min=0, metavar="N", help="Loader processes.  [default: up to 8 for a GPU, else 0]"),
    ] = None,
) -> None:
    """Train a model on a dataset. The same command again resumes it.

    \b
    Examples:
      ispw-tools train ds --model ispw --size tiny -o run
      ispw-tools train night --model cbunet --size paper --init cube-run -o night-run
      torchrun --nproc-per-node 4 -m ispw_tools train ds --size paper --set mask=false -o run
    """
    if malformed := [setting for setting in settings or [] if "=" not in setting]:
        raise UsageError(f"--set {malformed[0]} has no value. Write NAME=VALUE, such as --set batch=8.")
    from ispw_tools.progress import waiting

    with waiting("Loading torch"):
        from ispw_tools.training.loop import train
        from ispw_tools.training.report import summary

    run = train(
        dataset,
        out,
        model,
        size,
        settings={name: value for name, _, value in (setting.partition("=") for setting in settings or [])},
        steps=steps,
        seed=seed,
        init=init,
        device=device,
        mixed=mixed,
        compile=compile,
        jobs=jobs,
    )
    if os.environ.get("RANK", "0") == "0":
        say(summary(run))


@app.command("render")
def render_command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A folder that `train` wrote.")],
    raws: Annotated[list[Path], typer.Argument(metavar="RAW", help="RAW files, or folders of them.")],
    out: Annotated[Path, out_option("DIR", "The folder for the PNG files.")],
    denoise: Annotated[bool, typer.Option(help="Denoise first. For cbunet alone.")] = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace pictures of the same name.")
    ] = False,
    device: Device = None,
    cfa: Cfa = None,
    black: Black = None,
    white: White = None,
) -> None:
    """Render RAW files with a trained run: whole frames, upright, at full size.

    \b
    Example:
      ispw-tools render run card/phone/IMG_0001.dng card/phone/IMG_0002.dng -o pictures
    """
    from ispw_tools.progress import waiting

    with waiting("Loading torch"):
        from ispw_tools.rendering import render_raws
        from ispw_tools.training.runs import load_run

    loaded = load_run(run, device)
    if not loaded.history.finished:
        say(f"{run} is unfinished. Using its checkpoint of step {loaded.history.step:,}.")
    rendered = render_raws(
        loaded, raws, out, denoise=denoise, overwrite=overwrite, cfa=cfa, black=black, white=white
    )
    for fault in rendered.faults:
        say(f"Error: {fault}")
    done = len(rendered.pictures)
    say(f"Rendered {done:,} of {done + len(rendered.faults):,} into {out}.")
    if rendered.faults:
        raise typer.Exit(1)
