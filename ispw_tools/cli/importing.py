"""`import` and `relink`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ispw_tools.cli.options import DATASET_OUT, DatasetArgument, DryRun, Jobs, SplitList, say

if TYPE_CHECKING:
    from ispw_tools.curate.importing import Imported

app = typer.Typer()

_Source = Annotated[Path, typer.Argument(metavar="SOURCE", help="The unpacked download. It is only read.")]
_FAULTS_SHOWN = 20


@app.command("import")
def import_command(
    layout: Annotated[
        str,
        typer.Argument(
            metavar="LAYOUT", help="zrr, ultraisp, cubepp, simplecubepp, ispw, nr2r, pairs, or a JSON file."
        ),
    ],
    source: _Source,
    out: Annotated[Path | None, DATASET_OUT] = None,
    raw: Annotated[str | None, typer.Option(metavar="PATTERN", help="The RAW pictures.")] = None,
    target: Annotated[str | None, typer.Option(metavar="PATTERN", help="The sRGB targets.")] = None,
    mask: Annotated[str | None, typer.Option(metavar="PATTERN", help="The targets' masks.")] = None,
    illuminants: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="CSV files with image,r,g,b, for night frames.")
    ] = None,
    train_list: SplitList = None,
    val_list: SplitList = None,
    test_list: SplitList = None,
    cfa: Annotated[
        str | None, typer.Option(metavar="NAME", help="The Bayer pattern of night frames. Crops are RGGB.")
    ] = None,
    black: Annotated[float | None, typer.Option(metavar="LEVEL", help="The sensor's black level.")] = None,
    white: Annotated[float | None, typer.Option(metavar="LEVEL", help="The sensor's white level.")] = None,
    jobs: Jobs = None,
    dry_run: DryRun = False,
) -> None:
    """Make a dataset of a download, without copying its pictures.

    A pattern is a path inside SOURCE, with {name}, {capture}, {split} and *. Files with the same
    fields belong together.

    \b
    Examples:
      ispw-tools import zrr Zurich-RAW-to-DSLR-Dataset -o zrr
      ispw-tools import pairs mine -o ds --raw 'raw/{name}.png' --target 'srgb/{name}.*' \\
          --black 64 --white 1023 --test-list mine/test.txt
    """
    from ispw_tools.curate.importing import import_dataset

    imported = import_dataset(
        layout,
        source,
        out,
        raw=raw,
        target=target,
        mask=mask,
        illuminants=illuminants,
        train_list=train_list,
        val_list=val_list,
        test_list=test_list,
        cfa=cfa,
        black=black,
        white=white,
        dry_run=dry_run,
        jobs=jobs,
    )
    _describe(imported)
    say("Nothing was written." if dry_run else f"Wrote {out}. It reads its pictures from {source}.")
    if imported.faults:
        raise typer.Exit(1)


@app.command("relink")
def relink_command(dataset: DatasetArgument, source: _Source) -> None:
    """Point an imported dataset at its moved source folder.

    \b
    Example:
      ispw-tools relink zrr disk/Zurich-RAW-to-DSLR-Dataset
    """
    from ispw_tools.curate.linking import relink

    say(f"{dataset} now reads its {relink(dataset, source):,} files from {source}.")


def _describe(imported: "Imported") -> None:
    for role, (pattern, count) in imported.matched.items():
        say(f"{role:<12}{count:>8,} match {pattern}")
    example = next(item for item in imported.items if not item.reason)
    say(f"For example: {' with '.join(example.paths.values())}")
    counts = ", ".join(f"{count:,} {split}" for split, count in imported.counts.most_common())
    say(f"{imported.layout.title}: {counts}.")
    for reason, count in Counter(item.reason for item in imported.items if item.reason).items():
        first = next(item for item in imported.items if item.reason == reason)
        say(
            f"Left out, {reason}: {count:,}."
            + ("" if first.detail in imported.faults else f" {first.detail}")
        )
    for note in imported.notes:
        say(note)
    for fault in imported.faults[:_FAULTS_SHOWN]:
        say(f"Error: {fault}")
    if len(imported.faults) > _FAULTS_SHOWN:
        say(f"... and {len(imported.faults) - _FAULTS_SHOWN:,} more; the manifests give each one's reason.")
