"""`render`: camera RAW files through a trained run, as whole upright frames."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.camera.folders import find_raws
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Raw
from ispw_tools.dataset.pictures import write_png
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.isp.mosaic import mirrored_to_rggb, normalise
from ispw_tools.isp.orientation import upright
from ispw_tools.night.denoise import denoise_raw
from ispw_tools.progress import IN_TENTHS, progress_bar, waiting
from ispw_tools.training.inputs import Sensor, as_shot_gains, coordinates
from ispw_tools.training.machine import memory_explained
from ispw_tools.training.runs import Advance, Run, load_run
from ispw_tools.training.samples import Sample
from ispw_tools.training.tiles import to_8_bits


@dataclass(frozen=True)
class Rendered:
    """The files that were written, and the sources that could not be read."""

    pictures: list[Path]
    faults: list[SourceError]


def render_raws(
    run: Run | str | Path,
    raws: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    denoise: bool = True,
    overwrite: bool = False,
    device: str | None = None,
    cfa: str | None = None,
    black: float | None = None,
    white: float | None = None,
    progress: bool = True,
) -> Rendered:
    """Write `out`/NAME.png, 8-bit sRGB, for each RAW file or folder of them. One bad file stops no other.

    Nothing is written if a picture would replace a file, unless `overwrite`; a source is never replaced.
    `device` is where to load a run that is not loaded yet. `cfa`, `black` and `white` describe bare mosaics.
    """
    defaults = MosaicDefaults(cfa, black, white)
    run = run if isinstance(run, Run) else load_run(run, device)
    run.require_rendering()
    rendered = Rendered([], [])
    given = [raws] if isinstance(raws, str | Path) else raws
    pictures = _destinations(list(map(Path, given)), Path(out), overwrite)
    with progress_bar("Rendering", progress, total=len(pictures), bar_format=IN_TENTHS) as bar:
        advance = bar.update if progress else None
        for done, (source, picture) in enumerate(pictures.items(), 1):
            try:
                with memory_explained("Close other programs, or render with --device cpu."):
                    write_png(picture, render_frame(run, read_raw(source, defaults), denoise, advance))
                rendered.pictures.append(picture)
            except SourceError as fault:
                rendered.faults.append(fault)
            bar.n = done
    return rendered


def render_frame(run: Run, raw: Raw, denoise: bool = True, advance: Advance = None) -> NDArray[np.uint8]:
    """A frame as (H, W, 3) sRGB, upright, with a pixel for each of the visible mosaic's.

    CBUnet learns from denoised frames, so its input is denoised first. The other models do that themselves.
    """
    if run.design.kind == "night":
        with waiting("Denoising", denoise and advance is not None):
            sample = _night_sample(run, raw, denoise)
        return _picture(run, sample, advance)
    (left, top), (height, width) = raw.red_xy, raw.mosaic_dn.shape
    picture = _picture(run, packed_sample(raw, run.design.recipe.shading), advance)
    return upright(picture[top : top + height, left : left + width], raw.tags.orientation)


def packed_sample(raw: Raw, shading: bool = False) -> Sample:
    """A whole frame as `CropDataset` would serve it, with a row and column mirrored in to make it RGGB."""
    (left, top), (height, width) = raw.red_xy, raw.mosaic_dn.shape
    mosaic = mirrored_to_rggb(raw.mosaic_dn, raw.cfa)
    sensor = Sensor((width, height), "RGGB", raw.black_dn, raw.white_dn, raw.shading if shading else None)
    brightness = float(normalise(mosaic[None, ::2, 1::2], raw.black_dn[1], raw.white_dn).mean())
    return {
        "raw": sensor.planes(mosaic, -left, -top),
        "coords": coordinates((-left, -top, *mosaic.shape[::-1]), (width, height)),
        "as_shot": as_shot_gains(raw.neutral, brightness),
    }


def _night_sample(run: Run, raw: Raw, denoise: bool) -> Sample:
    height, width = raw.mosaic_dn.shape
    sensor = Sensor((width, height), raw.cfa, raw.black_dn, raw.white_dn, raw.shading)
    camera_rgb = sensor.camera_rgb(denoise_raw(raw)[0] if denoise else raw.mosaic_dn, (0, 0, width, height))
    planes = upright(camera_rgb, raw.tags.orientation).transpose(2, 0, 1)
    matrix = np.eye(3)
    if raw.colour and run.finds_illuminants:
        matrix = raw.colour.srgb_from_camera(run.illuminant(planes))
    return {"raw": planes, "srgb_from_camera": matrix.astype(np.float32)}


def _picture(run: Run, sample: Sample, advance: Advance) -> NDArray[np.uint8]:
    return np.concatenate([to_8_bits(band) for band in run.bands(sample, advance)])


def _destinations(given: list[Path], out: Path, overwrite: bool) -> dict[Path, Path]:
    """Each source's picture. A folder's subfolders are kept, since cameras reuse their file names."""
    if out.is_file() or (out.suffix.lower() in (".png", ".jpg") and not out.is_dir()):
        raise UsageError(f"{out} is a file's name. Name a folder with -o: each picture is named as its RAW.")
    pictures: dict[Path, Path] = {}
    for path in given:
        names = (
            {raw: raw.relative_to(path) for raw in find_raws(path)}
            if path.is_dir()
            else {path: Path(path.name)}
        )
        if not names:
            raise UsageError(f"{path} holds no RAW files. Name another folder.")
        pictures |= {raw: out / name.with_suffix(".png") for raw, name in names.items()}
    sources = {source.resolve() for source in pictures}
    uses = Counter(str(picture).casefold() for picture in pictures.values())
    for source, picture in pictures.items():
        if uses[str(picture).casefold()] > 1:
            raise UsageError(f"{source} and another file would both become {picture}. Render them apart.")
        if picture.resolve() in sources:
            raise UsageError(f"{picture} is one of the RAW files. Choose another folder with -o.")
        if picture.exists() and not overwrite:
            raise UsageError(f"{picture} exists. Choose another folder with -o, or add --overwrite.")
    return pictures
