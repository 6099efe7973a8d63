"""`benchmark`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

from ispw_tools.cli.options import DatasetArgument, Device, Jobs, Json, Scheduler, Whole, out_option, say

app = typer.Typer()


@app.command("benchmark")
def benchmark_command(
    dataset: DatasetArgument,
    predictions: Annotated[
        list[str] | None,
        typer.Option(metavar="[NAME=]DIR", help="Pictures named as their targets. May be repeated."),
    ] = None,
    run: Annotated[
        list[str] | None, typer.Option(metavar="[NAME=]RUN", help="A run of train. May be repeated.")
    ] = None,
    baseline: Annotated[bool, typer.Option("--baseline", help="A classical render of the RAW.")] = False,
    split: Annotated[str, typer.Option(metavar="SPLIT", help="The split to score.")] = "test",
    whole: Whole = False,
    protocol: Annotated[
        Literal["ispw", "pynet", "liteispnet"], typer.Option(help="Whose conventions to score by.")
    ] = "ispw",
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="Some of psnr, ssim, psnr_aligned, ssim_aligned, ms_ssim, delta_e and angular_error, with "
            "commas between.  [default: the protocol's]",
        ),
    ] = None,
    published: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Add the papers' scores on zrr, ispw or nr2r.  [default: the import's]"
        ),
    ] = None,
    out: Annotated[
        Path | None,
        out_option("DIR", "For the files.  [default: in DS/benchmarks]"),
    ] = None,
    form: Annotated[
        Literal["text", "markdown", "latex"], typer.Option("--format", help="Of the printed tables.")
    ] = "text",
    as_json: Json = False,
    device: Device = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Score predictions, runs and a classical baseline on a split.

    Also writes each sample's scores, the tables as JSON, Markdown and LaTeX, and a page of the worst cases.

    \b
    Examples:
      ispw-tools benchmark zrr --predictions results/
      ispw-tools benchmark ds --run Ours=run --run lite-run --baseline
    """
    from ispw_tools.benchmark.compare import benchmark_dataset
    from ispw_tools.benchmark.tables import as_latex, as_markdown, as_text

    results = benchmark_dataset(
        dataset,
        predictions=predictions or (),
        run=run or (),
        baseline=baseline,
        split=split,
        whole=whole,
        protocol=protocol,
        metrics=metrics.replace(",", " ").split() if metrics else None,
        published=published,
        out=out,
        device=device,
        jobs=jobs,
        scheduler=scheduler,
    )
    tables = {"text": as_text, "markdown": as_markdown, "latex": as_latex}[form]
    printed = json.dumps(results.to_dict(), indent=2) if as_json else tables(results)
    typer.echo(printed)
    say(f"Wrote {results.folder / 'index.html'}, with the scores and tables beside it.")
    for fault in results.faults:
        say(f"Error: {fault}")
    if results.faults:
        raise typer.Exit(1)
