"""`ispw-tools night ...`: from night RAW files to labels."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ispw_tools.cli.options import DATASET_OUT, Black, Cfa, DatasetArgument, Jobs, Scheduler, White, say

if TYPE_CHECKING:
    from ispw_tools.night.render import Rendered

night = typer.Typer(help="Label night RAW files: denoise, mark a white patch, render.", no_args_is_help=True)
app = typer.Typer()
app.add_typer(night, name="night")

MarksFile = Annotated[Path, typer.Argument(metavar="CSV", help="Columns: image, x, y, width, height.")]


@night.command()
def ingest(
    raw_dir: Annotated[
        Path, typer.Argument(metavar="RAW_DIR", help="Camera RAW files, or PNG + JSON mosaics.")
    ],
    out: Annotated[Path, DATASET_OUT],
    denoiser: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="shipped, none or an .onnx file.  [default: as last time, or shipped]"
        ),
    ] = None,
    cfa: Cfa = None,
    black: Black = None,
    white: White = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Denoise each frame and make its preview. Run it again to resume, or to add frames.

    \b
    Example:
      ispw-tools night ingest card/night -o night
    """
    from ispw_tools.night.ingest import ingest_night

    done = ingest_night(
        raw_dir, out, denoiser=denoiser, cfa=cfa, black=black, white=white, jobs=jobs, scheduler=scheduler
    )
    _list("Warning", done.warnings)
    _list("Error", done.problems)
    say(f"Frames: {done.frames} ({done.made} made now). Unreadable: {len(done.problems)}. See {done.report}")
    if done.frames:
        say(f"Next, mark a white patch in each: ispw-tools annotate {out}")
    raise typer.Exit(bool(done.problems))


@night.command("import-marks")
def import_marks(
    dataset: DatasetArgument,
    csv: MarksFile,
    annotator: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whose marks, where no column says.  [default: imported]"),
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Read white patches from a table, in pixels of the upright picture. One wrong row stops it all.

    \b
    Example:
      ispw-tools night import-marks night marks.csv --annotator ada
    """
    from ispw_tools.night.marks_file import import_marks

    done = import_marks(dataset, csv, annotator=annotator, jobs=jobs)
    _list("Warning", {name: " ".join(flags) for name, flags in done.flags.items()})
    if done.replaced:
        say(f"Frames whose earlier mark by the same annotator was replaced: {done.replaced}.")
    say(f"Boxes: {done.boxes}. Frames: {done.frames}. Next: ispw-tools night render {dataset}")


@night.command("export-marks")
def export_marks(dataset: DatasetArgument, csv: MarksFile) -> None:
    """Write every annotator's boxes and skips as a table that import-marks reads.

    \b
    Example:
      ispw-tools night export-marks night all-marks.csv
    """
    from ispw_tools.night.marks_file import export_marks

    say(f"Rows written to {csv}: {export_marks(dataset, csv)}.")


@night.command()
def render(
    dataset: DatasetArgument,
    tone_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="builtin, an .onnx file or a cbunet run.  [default: as last time]"),
    ] = None,
    auto_illuminant: Annotated[
        bool | None,
        typer.Option(
            help="Label unmarked frames by gray world, recorded as automatic; or withdraw those labels."
        ),
    ] = None,
    illuminant_model: Annotated[
        Path | None, typer.Option(metavar="RUN", help="As --auto-illuminant, but by a cbunet run.")
    ] = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
) -> None:
    """Make each marked frame's 16-bit picture and 8-bit target. Only what changed is made again.

    \b
    Example:
      ispw-tools night render night
    """
    from ispw_tools.night.render import render_night

    _conclude(
        render_night(
            dataset,
            tone_model=tone_model,
            auto_illuminant=auto_illuminant,
            illuminant_model=illuminant_model,
            jobs=jobs,
            scheduler=scheduler,
        )
    )


@night.command("to-lightroom")
def to_lightroom(
    dataset: DatasetArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the editor will find the pictures.")],
    jobs: Jobs = None,
) -> None:
    """Write the 16-bit pictures, to be finished in Lightroom or any editor.

    \b
    Example:
      ispw-tools night to-lightroom night to-edit
    """
    from ispw_tools.night.editor import to_lightroom

    done = to_lightroom(dataset, folder, jobs=jobs)
    say(f"Written to {folder}: {len(done.written)}. There already: {len(done.kept)}.")
    if done.written or done.kept:
        say("Export them at full size, uncropped and under the same names, to another folder.")
    _conclude(done.rendered)


@night.command("from-lightroom")
def from_lightroom(
    dataset: DatasetArgument,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The editor's JPEG, TIFF or PNG exports.")],
    author: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who edited them, for the record.")
    ] = None,
    jobs: Jobs = None,
) -> None:
    """Take an editor's exports as the targets, with the sliders in their XMP.

    \b
    Example:
      ispw-tools night from-lightroom night exports
    """
    from ispw_tools.night.editor import from_lightroom

    done = from_lightroom(dataset, folder, author=author, jobs=jobs)
    _list("Refused", done.refused)
    say(f"Targets imported: {len(done.imported)}. Refused: {len(done.refused)}.")
    _conclude(done.rendered, failed=bool(done.refused))


def _conclude(done: "Rendered", failed: bool = False) -> None:
    _list("No label", done.unlabelled)
    _list("Warning", {name: " ".join(warnings) for name, warnings in done.warnings.items()})
    _list("Error", done.problems)
    missing = len(done.unlabelled) + len(done.problems)
    say(f"Labels: {done.labelled} ({len(done.made)} rendered now). Without one: {missing}. See {done.report}")
    raise typer.Exit(failed or bool(done.problems))


def _list(kind: str, messages: Mapping[str, str]) -> None:
    """A line for each message, so that a thousand unmarked frames do not bury the one that failed."""
    named = defaultdict(list)
    for name, message in messages.items():
        named[message].append(name)
    for message, names in named.items():
        say(f"{kind}: {', '.join(names)}: {message}")
