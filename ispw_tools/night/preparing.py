"""A frame's own files, made from its RAW file: the denoised mosaic and the previews."""

import io
import json
from collections.abc import Collection
from functools import partial

import numpy as np

from ispw_tools.align.features import shrink
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Raw
from ispw_tools.dataset.files import file_checksum, fingerprint, write_atomic
from ispw_tools.dataset.folder import Row
from ispw_tools.dataset.pictures import encode_jpeg, write_png
from ispw_tools.errors import SourceError
from ispw_tools.isp.colour import gray_world
from ispw_tools.jobs import Workers
from ispw_tools.night.denoise import denoise_raw
from ispw_tools.night.development import Development
from ispw_tools.night.frames import THUMBNAIL_PX, Floats, Frame
from ispw_tools.night.plugins import Model
from ispw_tools.night.receipts import Receipt
from ispw_tools.night.sources import mosaic_checksum
from ispw_tools.night.workers import attempt
from ispw_tools.progress import progress_bar

_DETAIL_PX = 240


def prepare_frames(
    frames: Collection[Frame], workers: Workers, denoiser: Model
) -> tuple[int, dict[str, str]]:
    """Make the files of each frame that lacks them, and complete every frame's row in place.

    Returns how many were made, and the problem of each that could not be, by id.
    """
    work = []
    for frame in progress_bar("Checking files", workers.progress, frames, delay=1):
        if row := frame_receipt(frame, denoiser).result():
            frame.row.update(row)
        else:
            work.append(frame)
    made, failed = attempt(workers, partial(_prepare, denoiser), work, "Denoising")
    for frame, row in made:
        frame.row.update(row)
    return len(made), {frame.id: failure.problem for frame, failure in failed}


def frame_receipt(frame: Frame, denoiser: Model) -> Receipt:
    """Its result is the columns that preparing gave the frame."""
    relative = f"receipts/{frame.id}-denoised.json"
    return Receipt(frame.dataset, relative, frame.row["source_version"], denoiser.name)


def _prepare(denoiser: Model, frame: Frame) -> Row:
    dataset, path = frame.dataset, frame.dataset.source("raw", frame.name)
    raw = read_raw(path, MosaicDefaults(**dataset.info["settings"]["mosaic_defaults"]))
    if file_checksum(path) != frame.row["raw_sha256"]:
        raise SourceError(path, "has changed since it was ingested. Run night ingest again.")
    denoised, noise = denoise_raw(raw, denoiser.function)
    relative = f"denoised/{frame.id}.png"
    row = _camera_row(raw) | {
        "capture_id": frame.id,
        "mosaic_sha256": mosaic_checksum(raw),
        "denoised_path": relative,
        "denoised_sha256": write_png(dataset.file(relative), denoised),
        "denoised_by": denoiser.name,
        "noise_shot": noise.shot.tolist(),
        "noise_read": noise.read.tolist(),
        "noise_by": noise.origin,
        "preview_path": frame.preview_path("thumbnail.jpg").relative_to(dataset.root).as_posix(),
    }
    row["frame_key"] = fingerprint(row)
    clean = Frame(dataset, row).holding(denoised)
    halves = clean.shrunk().astype(np.float16)
    small, stored = halves.astype(np.float32), io.BytesIO()
    np.save(stored, halves)
    row.update(_levels(clean, small))
    previews = {"small.npy": stored.getvalue(), **_previews(clean, clean.holding(raw.mosaic_dn), small)}
    files = [(dataset.file(relative), row["denoised_sha256"])]
    for part, content in previews.items():
        files.append((frame.preview_path(part), write_atomic(frame.preview_path(part), content)))
    return frame_receipt(frame, denoiser).sign(row, files)


def _camera_row(raw: Raw) -> Row:
    return {
        "width": raw.mosaic_dn.shape[1],
        "height": raw.mosaic_dn.shape[0],
        "cfa": raw.cfa,
        "black_dn": list(map(float, raw.black_dn)),
        "white_dn": float(raw.white_dn),
        "clip_dn": float(raw.clip_dn),
        "neutral": raw.neutral and list(raw.neutral),
        "orientation": raw.tags.orientation,
        "shading": raw.shading and json.dumps(raw.shading.to_dict()),
        "colour_profile": raw.colour and json.dumps(raw.colour.to_dict()),
    }


def _levels(frame: Frame, small: Floats) -> Row:
    """The columns by which the frame's previews are drawn."""
    green = small[::3, ::3, 1]
    middle, lit, bright = np.maximum(np.quantile(green, (0.5, 0.9, 0.97)), 1e-4)
    # A dark frame is lifted, but not until a lit shop under a black sky, and its white patch, burn out.
    gain = max(0.7 / bright, min(0.03 / middle, 0.7 / lit))
    return {
        "brightness": float(green.mean()),
        "gray_world": list(gray_world(small, 0.98 * frame.clip)),
        "preview_gain": float(min(gain, 0.18 / middle, 0.2 / frame.row["noise_read"][1] ** 0.5, 256)),
    }


def _previews(clean: Frame, noisy: Frame, small: Floats) -> dict[str, bytes]:
    """The paper's preview, its thumbnail, and the centre before and after denoising."""
    development = Development(clean)
    preview = development.plain(small)
    width, height = (min(side, _DETAIL_PX) for side in clean.size)
    centre = ((clean.size[0] - width) // 2, (clean.size[1] - height) // 2, width, height)
    before, after = noisy.camera_rgb(centre), clean.camera_rgb(centre)
    usual, there = np.maximum([np.median(small[::3, ::3, 1]), after[..., 1].mean()], 1e-4)
    detail = development.plain(np.hstack([before, after]), float(np.clip(np.log2(usual / there), -3, 3)))
    return {
        "preview.jpg": encode_jpeg(preview, 90),
        "thumbnail.jpg": encode_jpeg(shrink(preview, THUMBNAIL_PX)),
        "detail.jpg": encode_jpeg(detail, 90),
    }
