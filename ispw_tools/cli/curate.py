"""`filter`, `report`, `split`, `verify` and `export`."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from ispw_tools.cli.options import (
    DatasetArgument,
    DryRun,
    Jobs,
    Json,
    MaxChanged,
    MaxMisalignment,
    MinNcc,
    SplitList,
    Whole,
    out_option,
    say,
)

app = typer.Typer()


@app.command("filter")
def filter_command(
    dataset: DatasetArgument,
    min_ncc: MinNcc = None,
    max_misalignment: MaxMisalignment = None,
    max_changed: MaxChanged = None,
    max_clipped: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE", help="Reject crops of which a larger share is blown out.  [default: 1]"
        ),
    ] = None,
    min_sharpness: Annotated[
        float | None,
        typer.Option(metavar="X", help="Reject crops that are flatter, such as sky.  [default: 0]"),
    ] = None,
    thin_flat: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Set --min-sharpness so that this share of the crops goes."),
    ] = None,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask, even in a terminal.")] = False,
    jobs: Jobs = None,
) -> None:
    """Keep crops by other limits, without aligning again.

    It first shows what would change. A limit that is not given stays as it is. Later builds keep them.

    \b
    Example:
      ispw-tools filter ds --max-misalignment 1 --thin-flat 0.1 --dry-run
    """
    from ispw_tools.curate.filtering import filter_crops
    from ispw_tools.curate.rulings import Changes

    def confirm(changes: Changes) -> bool:
        say(str(changes))
        ask = changes.rows and sys.stdin.isatty() and not (yes or dry_run)
        return not ask or typer.confirm("Apply this?", default=True, err=True)

    changes = filter_crops(
        dataset,
        min_ncc=min_ncc,
        max_misalignment=max_misalignment,
        max_changed=max_changed,
        max_clipped=max_clipped,
        min_sharpness=min_sharpness,
        thin_flat=thin_flat,
        dry_run=dry_run,
        confirm=confirm,
        jobs=jobs,
    )
    say(f"Applied: {changes.kept.total():,} crops are kept." if changes.applied else "Nothing was changed.")
    _end(changes.problems)


@app.command("report")
def report_command(dataset: DatasetArgument) -> None:
    """Redraw report.html, and show the balance of ISO, brightness and scenes across the splits.

    \b
    Example:
      ispw-tools report ds
    """
    from ispw_tools.curate.reporting import report_dataset

    written = report_dataset(dataset)
    typer.echo(str(written.balance))
    say(f"Report: {written.page}")


@app.command("split")
def split_command(
    dataset: DatasetArgument,
    ratios: Annotated[
        str | None, typer.Option(metavar="TRAIN,VAL,TEST", help="Deal the scenes anew, in these ratios.")
    ] = None,
    train_list: SplitList = None,
    val_list: SplitList = None,
    test_list: SplitList = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="SPLIT", help="Leave this split as it is. May be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Another number gives another deal.")] = 0,
    allow_leaks: Annotated[
        bool, typer.Option("--allow-leaks", help="Follow lists that put one scene in two splits.")
    ] = False,
    dry_run: DryRun = False,
    jobs: Jobs = None,
) -> None:
    """Split by other ratios or by your own lists, and keep each scene in one split.

    \b
    Examples:
      ispw-tools split ds --ratios 70,15,15
      ispw-tools split ds --test-list test.txt --ratios 90,10,0
    """
    from ispw_tools.curate.splitting import split_dataset
    from ispw_tools.dataset.summary import counted

    result = split_dataset(
        dataset,
        ratios=ratios,
        train_list=train_list,
        val_list=val_list,
        test_list=test_list,
        keep=keep or (),
        seed=seed,
        allow_leaks=allow_leaks,
        dry_run=dry_run,
        jobs=jobs,
    )
    for note in result.notes:
        say(note)
    for leak in result.leaks:
        say(
            "One scene leaks: " + "; ".join(f"{', '.join(names)} in {split}" for split, names in leak.items())
        )
    say(f"Captures: {counted(result.counts)}, of which {result.moved:,} change their split.")
    say(str(result.report.balance) if result.report else "Nothing was changed.")
    refused = ["The lists would leak. List each scene in one split, or give --allow-leaks."]
    _end(refused if result.leaks and not allow_leaks else result.problems)


@app.command("verify")
def verify_command(dataset: DatasetArgument, as_json: Json = False, jobs: Jobs = None) -> None:
    """Check schemas, files, checksums, sizes and leaks. It needs no camera files, and writes nothing.

    \b
    Example:
      ispw-tools verify ds
    """
    from ispw_tools.curate.verifying import verify_dataset

    result = verify_dataset(dataset, jobs=jobs)
    if as_json:
        typer.echo(json.dumps(asdict(result), indent=2))
    else:
        for fault in result.faults:
            typer.echo(f"{fault.kind}: {fault.message}")
    for note in result.notes:
        say(note)
    found = f"Faults: {len(result.faults):,}." if result.faults else "No fault was found."
    say(f"Checked {result.samples:,} samples and {result.files:,} files. {found}")
    raise typer.Exit(1 if result.faults else 0)


@app.command("export")
def export_command(
    dataset: DatasetArgument,
    form: Annotated[
        Literal["zrr", "webdataset", "hf"],
        typer.Option("--format", help="Zurich's folders, tar shards, or Parquet shards for `datasets`."),
    ],
    out: Annotated[Path, out_option("DIR", "A new or empty folder.")],
    licence: Annotated[
        str | None,
        typer.Option("--license", "--licence", metavar="NAME", help="For the card, such as cc-by-4.0."),
    ] = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="For the card.")] = None,
    names: Annotated[
        bool, typer.Option("--with-names", help="Also publish the names of source files and annotators.")
    ] = False,
    whole: Whole = False,
    shard_mb: Annotated[float, typer.Option(metavar="X", help="The most megabytes in a shard.")] = 500,
    jobs: Jobs = None,
) -> None:
    """Write the kept samples for other tools, with a dataset card.

    \b
    Example:
      ispw-tools export ds --format hf -o public --license cc-by-4.0
    """
    from ispw_tools.curate.exporting import export_dataset
    from ispw_tools.dataset.summary import counted

    result = export_dataset(
        dataset,
        form,
        out,
        license=licence,
        title=title,
        with_names=names,
        whole=whole,
        shard_mb=shard_mb,
        jobs=jobs,
    )
    for note in result.notes:
        say(note)
    say(f"Samples exported: {counted(result.counts)}. Card: {result.card}")
    _end(result.problems)


def _end(problems: Sequence[str]) -> None:
    for problem in problems:
        say(f"Error: {problem}")
    raise typer.Exit(1 if problems else 0)
