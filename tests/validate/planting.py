"""Faults to plant: in a shoot's sources before it is built, or in a built dataset's files."""

import json
import shutil

import numpy as np
import tifffile
from PIL import Image
from PIL.ExifTags import Base

from ispw_tools.dataset.folder import open_dataset
from ispw_tools.dataset.pictures import read_picture, write_png
from ispw_tools.isp.colour import srgb_decode, srgb_quantise

CFA_PATTERN = 33422


def swapped(target):
    return np.ascontiguousarray(target[..., ::-1])


def linear(target):
    return np.rint(255 * srgb_decode(target)).astype(np.uint8)


def exposed(stops):
    return lambda target: srgb_quantise(srgb_decode(target) * 2.0**stops)


def tinted(gains):
    return lambda target: srgb_quantise(srgb_decode(target) * np.float32(gains))


def moved(x, y):
    return lambda picture: np.roll(picture, (y, x), axis=(0, 1))


def other_phase(cfa):
    return [cfa[site ^ 1] for site in range(4)]


def other_order(cfa):
    return [2 - colour for colour in cfa]


_RAW_TAGS = {
    "cfa": (CFA_PATTERN, "cfa_pattern"),
    "black": (Base.BlackLevel, "black_level"),
    "white": (Base.WhiteLevel, "white_level"),
    "neutral": (Base.AsShotNeutral, None),
}


def retag(raw, name, change):
    """Change the list of numbers that a DNG, or a bare mosaic's JSON, gives for `name`."""
    code, key = _RAW_TAGS[name]
    if raw.suffix == ".png":
        facts = json.loads(raw.with_suffix(".json").read_bytes())
        values = [value["Fraction"][0] if isinstance(value, dict) else value for value in facts[key]]
        raw.with_suffix(".json").write_text(json.dumps(facts | {key: change(values)}))
        return
    with tifffile.TiffFile(raw, mode="r+b") as file:
        tag = file.pages.first.tags[int(code)]
        values = list(tag.value) if isinstance(tag.value, bytes) else np.ravel(tag.value).tolist()
        if tag.dtype == tifffile.DATATYPE.RATIONAL:
            values = change(np.divide(values[::2], values[1::2]).tolist())
            tag.overwrite([term for value in values for term in (round(1000 * value), 1000)])
        else:
            tag.overwrite(bytes(change(values)) if code == CFA_PATTERN else change(values))


def level(value):
    return lambda values: [value] * len(values)


def repaint(photo, change):
    """Change a JPEG's pixels, and keep its tags."""
    with Image.open(photo) as image:
        pixels, exif = np.array(image), image.getexif()
    Image.fromarray(change(pixels)).save(photo, quality=95, exif=exif)


def replace_pixels(photo, other):
    with Image.open(other) as image:
        repaint(photo, lambda _: np.array(image))


def copied(source, out):
    return open_dataset(shutil.copytree(source, out))


def sample_rows(dataset, captures):
    rows = dataset.rows("labels" if dataset.kind == "night" else "crops")
    return [row for row in rows if row["capture_id"] in captures and row.get("kept", True)]


def capture_ids(dataset):
    """Of those with samples, by their source's name."""
    ordered = sorted(dataset.rows("captures"), key=lambda row: row["raw_source"] or "")
    return [row["capture_id"] for row in ordered if sample_rows(dataset, [row["capture_id"]])]


def change_pictures(dataset, captures, column, change):
    for path in {dataset.file(row[column]) for row in sample_rows(dataset, captures)}:
        write_png(path, change(read_picture(path)))


def change_column(dataset, captures, column, change):
    manifest = "labels" if dataset.kind == "night" else "captures"
    rows = dataset.rows(manifest)
    for row in rows:
        if row["capture_id"] in captures:
            row[column] = change(row[column])
    dataset.write_rows(manifest, rows)


def shuffle(dataset, captures):
    """Give each sample of these captures the target of a sample of the next capture of its shape."""
    rows = sample_rows(dataset, capture_ids(dataset))
    targets = [read_picture(dataset.file(row["target_path"])) for row in rows]
    for place, row in enumerate(rows):
        if row["capture_id"] in captures:
            others = [
                targets[other % len(rows)]
                for other in range(place, place + len(rows))
                if rows[other % len(rows)]["capture_id"] != row["capture_id"]
                and targets[other % len(rows)].shape == targets[place].shape
            ]
            write_png(dataset.file(row["target_path"]), others[place % min(len(others), 5)])


def pictures(column, change):
    return lambda dataset, captures: change_pictures(dataset, captures, column, change)


def stated(column, change):
    return lambda dataset, captures: change_column(dataset, captures, column, change)


def black_off_by(levels_dn):
    return stated("black_dn", lambda black: np.add(black, levels_dn).tolist())


def white_times(factor):
    return stated("white_dn", lambda white: round((white + 1) * factor) - 1)


def light_times(column, gains):
    return stated(column, lambda light: np.multiply(light, gains).tolist())
