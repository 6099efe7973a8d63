"""Show what is read from camera files, and whether they can be used."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ispw_tools.camera.folders import find_photos, find_raws, is_camera_raw, is_mosaic
from ispw_tools.camera.photo import read_colour_space, read_photo, read_photo_header
from ispw_tools.camera.raw import read_raw
from ispw_tools.camera.records import MosaicDefaults, Tags
from ispw_tools.errors import SourceError, UsageError
from ispw_tools.jobs import Crashed, Workers

Findings = dict[str, Any]
_WITHOUT_WORKERS = 8  # so few files are read in the time that workers take to start


def inspect_files(
    files: str | Path | Iterable[str | Path],
    *,
    cfa: str | None = None,
    black: float | None = None,
    white: float | None = None,
    jobs: int | None = None,
    progress: bool = True,
) -> list[Findings]:
    """Decode each file, or each shot in a folder, and return what was read in a form that JSON can hold.

    Every entry has `path`, `kind` ("raw" or "photo"), `usable` and `problem`. A usable one also has its
    size as stored, its tags and, for RAW, its pattern, levels, colour and noise. `cfa`, `black` and `white`
    describe bare mosaics whose JSON does not.
    """
    inspect = partial(_inspect, MosaicDefaults(cfa, black, white))
    paths = list(_files(map(Path, [files] if isinstance(files, str | Path) else files)))
    if len(paths) <= _WITHOUT_WORKERS:
        return [inspect(path) for path in paths]
    with Workers(jobs, progress=progress) as workers:
        found = {
            path: _heading(path, findings.problem) if isinstance(findings, Crashed) else findings
            for path, findings in workers.map(inspect, paths, "Reading")
        }
    return [found[path] for path in paths]


def describe(findings: Findings) -> str:
    """One entry of `inspect_files` as lines of text. What the file does not say is shown as unknown."""
    if not findings["usable"]:
        return f"{findings['path']}: cannot be used: {findings['problem']}"
    lines = [f"{findings['path']}: usable {'RAW' if findings['kind'] == 'raw' else 'photo'}"]
    hidden = ("path", "kind", "usable", "problem", "taken_s")
    lines += [f"  {key:<18}{_text(value)}" for key, value in findings.items() if key not in hidden]
    return "\n".join(lines)


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.is_dir():
            yield path
        elif shots := sorted({*find_raws(path), *find_photos(path)}):
            yield from shots
        else:
            raise UsageError(f"{path} holds no RAW files or photos; give camera files or their folder.")


def _inspect(defaults: MosaicDefaults, path: Path) -> Findings:
    heading = _heading(path)
    try:
        return heading | (
            _raw_findings(path, defaults) if heading["kind"] == "raw" else _photo_findings(path)
        )
    except SourceError as error:
        return _heading(path, error.problem)


def _heading(path: Path, problem: str | None = None) -> Findings:
    kind = "raw" if is_camera_raw(path) or is_mosaic(path) else "photo"
    return {"path": str(path), "kind": kind, "usable": problem is None, "problem": problem}


def _raw_findings(path: Path, defaults: MosaicDefaults) -> Findings:
    raw = read_raw(path, defaults)
    height, width = raw.mosaic_dn.shape
    findings = {
        "width": width,
        "height": height,
        **_tag_findings(raw.tags),
        "cfa": raw.cfa,
        "black_dn": list(raw.black_dn),
        "white_dn": raw.white_dn,
        "clip_dn": raw.clip_dn,
        "range_dn": [int(raw.mosaic_dn.min()), int(raw.mosaic_dn.max())],
        "clipped_share": float(np.mean(raw.mosaic_dn >= raw.clip_dn)),
        "neutral": raw.neutral and list(raw.neutral),
        "temperature_k": None,
        "srgb_from_camera": None,
        "max_shading_gain": raw.shading and float(raw.shading.gains((64, 64)).max()),
        "noise_profile": raw.noise_profile and [list(pair) for pair in raw.noise_profile],
        "baseline_ev": raw.baseline_ev,
    }
    if raw.colour:
        light = raw.neutral or raw.colour.daylight_neutral()
        findings["temperature_k"] = raw.neutral and round(raw.colour.temperature_k(light))
        findings["srgb_from_camera"] = (raw.colour.srgb_from_camera(light).round(4) + 0.0).tolist()
    return findings


def _photo_findings(path: Path) -> Findings:
    header = read_photo_header(path)
    return {
        "width": header.size[0],
        "height": header.size[1],
        **_tag_findings(header.tags),
        "bits": 8 * read_photo(path, min_side_px=1).itemsize,
        "colour_space": read_colour_space(path),
    }


def _tag_findings(tags: Tags) -> Findings:
    taken = None if tags.taken_s is None else datetime(1970, 1, 1) + timedelta(seconds=tags.taken_s)
    return {"camera": tags.camera, "taken": taken and taken.isoformat(" ", "milliseconds")} | asdict(tags)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return (";  " if isinstance(value[0], list) else ", ").join(map(_text, value))
    return "unknown" if value is None else f"{value:g}" if isinstance(value, float) else str(value)
