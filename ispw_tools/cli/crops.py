"""`ispw-tools build-crops`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ispw_tools.cli.options import (
    DATASET_OUT,
    Black,
    Cfa,
    DryRun,
    Jobs,
    MaxChanged,
    MaxMisalignment,
    MinNcc,
    Scheduler,
    White,
    say,
)

app = typer.Typer()


@app.command("build-crops")
def build_crops(
    raw_dir: Annotated[Path, typer.Argument(metavar="RAW_DIR", help="The phone's RAW files.")],
    dslr_dir: Annotated[Path, typer.Argument(metavar="DSLR_DIR", help="The DSLR's photos.")],
    out: Annotated[Path, DATASET_OUT] = Path("ispw-dataset"),
    align: Annotated[
        Literal["homography", "flow"], typer.Option(help="A homography a crop, or dense flow with masks.")
    ] = "homography",
    ev: Annotated[
        str | None,
        typer.Option(
            metavar="EV", help="The target: stops from the bracket's middle, best or all.  [default: 0]"
        ),
    ] = None,
    size: Annotated[int, typer.Option(metavar="PIXELS", help="A crop's side, in mosaic pixels.")] = 320,
    stride: Annotated[int, typer.Option(metavar="PIXELS", help="The step between crops.")] = 160,
    phone_srgb: Annotated[
        bool, typer.Option("--phone-srgb", help="Align to the phone's JPEG, as the paper does.")
    ] = False,
    whole: Annotated[bool, typer.Option("--whole", help="Also write whole frames, densely aligned.")] = False,
    pairs: Annotated[
        Path | None, typer.Option(metavar="CSV", help="State pairs, in the columns raw and target.")
    ] = None,
    bracket_size: Annotated[
        int | None, typer.Option(metavar="N", help="Frames in a bracket, if EXIF cannot tell.")
    ] = None,
    min_ncc: MinNcc = None,
    max_misalignment: MaxMisalignment = None,
    max_changed: MaxChanged = None,
    cfa: Cfa = None,
    black: Black = None,
    white: White = None,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    dry_run: DryRun = False,
) -> None:
    """Pair phone RAW files with DSLR brackets, and cut aligned crops.

    Run it again to go on after a stop, or to add new shots. --dry-run shows the brackets and pairs.

    \b
    Example:
      ispw-tools build-crops card/phone card/dslr -o ds
    """
    from ispw_tools.crops import build

    planning: dict[str, Any] = {"ev": ev, "pairs": pairs, "bracket_size": bracket_size, "jobs": jobs}
    planning |= {"cfa": cfa, "black": black, "white": white}
    if dry_run:
        rows = build.plan_crops(raw_dir, dslr_dir, **planning)
        typer.echo("\n".join(map(_planned, rows)))
        raise typer.Exit(int(any(row["status"] == "unreadable" for row in rows)))
    summary = build.build_crops(
        raw_dir,
        dslr_dir,
        out,
        align=align,
        size=size,
        stride=stride,
        phone_srgb=phone_srgb,
        whole=whole,
        min_ncc=min_ncc,
        max_misalignment=max_misalignment,
        max_changed=max_changed,
        scheduler=scheduler,
        **planning,
    )
    say(str(summary))
    raise typer.Exit(1 if summary.problems else 0)


def _planned(row: dict[str, Any]) -> str:
    if row["status"] == "unreadable":
        return f"Cannot use {row['detail']}"
    lines = [f"{row.get('raw_source', '(no RAW)')} + {row.get('target_source', '(no photo)')}"]
    if row["paired_by"]:
        offset = f", clocks {row['clock_offset_s']:+.0f} s apart" if "clock_offset_s" in row else ""
        lines[0] += f"  (paired by {row['paired_by']}{offset})"
    for ev, name in zip(row.get("bracket_evs", []), row.get("bracket_sources", []), strict=True):
        lines.append(f"    EV {'?' if ev is None else format(ev, '+g'):<5} {name}")
    return "\n".join(lines + [f"    {row['status']}: {row['detail']}"] * bool(row["detail"]))
