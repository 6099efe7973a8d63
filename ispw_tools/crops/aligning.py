"""Align one photo to one RAW, and measure every window that both show."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import pixel_positions, pool
from ispw_tools.align.features import SIDE_PX, Features, find_features, match_features, shrink
from ispw_tools.align.geometry import (
    Matrix,
    Size,
    centre,
    corners,
    inside,
    magnification,
    project,
    scaled,
    shifted,
    size_of,
)
from ispw_tools.align.registration import register
from ispw_tools.align.views import View, view_of_photo, view_of_planes
from ispw_tools.align.warp import Resampler, eight_bit
from ispw_tools.align.windows import measure_windows
from ispw_tools.camera.photo import read_photo, read_photo_header
from ispw_tools.camera.records import Raw
from ispw_tools.crops.dense import DenseWarp
from ispw_tools.crops.settings import CropSettings
from ispw_tools.dataset.folder import Row
from ispw_tools.isp.mosaic import normalise, pack
from ispw_tools.isp.orientation import is_mirrored

_MAX_VIEW_PIXELS = 7_000_000
"""A larger view adds time and memory but little accuracy: such sensors outresolve their lenses."""
_SLACK_PX = 32
"""A window this far off the photo by the whole frame's homography may still lie on it by its own."""


@dataclass(frozen=True)
class Reference:
    """What photos are aligned to. Its grid starts at the mosaic's first red pixel."""

    view: View
    step: int
    """Mosaic pixels to one of the view's."""
    origin_xy: tuple[int, int]
    size: Size
    """Of the mosaic."""

    @property
    def mosaic_from_view(self) -> Matrix:
        return shifted(*self.origin_xy) @ scaled(self.step)


def raw_reference(raw: Raw) -> Reference:
    x, y = raw.red_xy
    planes_dn = pack(raw.mosaic_dn[y:, x:], "RGGB")
    pooled = 1
    while planes_dn[0].size > _MAX_VIEW_PIXELS:
        planes_dn, pooled = np.stack([pool(plane, 2) for plane in planes_dn]), 2 * pooled
    planes = normalise(planes_dn, raw.black_dn, raw.white_dn)
    if raw.shading:
        planes *= raw.shading.gains(size_of(planes[0]))
    view = view_of_planes(planes, planes_dn[1] >= 0.98 * raw.clip_dn, pooled)
    return Reference(view, 2 * pooled, (x, y), size_of(raw.mosaic_dn))


def phone_reference(reference: Reference, raw_features: Features, path: Path) -> Reference | None:
    """The phone's own picture, brought into the RAW's geometry; None if it does not show the RAW's view."""
    photo, tags = eight_bit(read_photo(path)), read_photo_header(path).tags
    features = find_features(shrink(photo, SIDE_PX), size_of(photo), is_mirrored(tags.orientation))
    if not (match := match_features(raw_features, features)):
        return None
    photo_from_view = match.second_from_first @ reference.mosaic_from_view
    flow_xy = register(reference.view, photo, photo_from_view, thorough=False).field.flow_xy
    scale = magnification(photo_from_view, centre(size_of(reference.view.grey)))
    small = Resampler(photo, scale).by_positions(pixel_positions(flow_xy, photo_from_view))
    return replace(reference, view=view_of_photo(small))


def align_photo(
    reference: Reference, photo: NDArray, photo_from_mosaic: Matrix, settings: CropSettings
) -> tuple[list[Row], DenseWarp]:
    """The measured columns of each window that lies on the photo, and the flow of the whole frame."""
    dense = settings.align == "flow"
    photo_from_view = photo_from_mosaic @ reference.mosaic_from_view
    registration = register(reference.view, photo, photo_from_view, settings.dense)

    xs, ys = (
        np.arange(first, length - settings.size + 1, settings.stride)
        for first, length in zip(reference.origin_xy, reference.size, strict=True)
    )
    places = np.stack(np.meshgrid(xs, ys), axis=-1).reshape(-1, 2)
    outline = corners((settings.size, settings.size))
    core = outline + np.sign(outline.mean(axis=0) - outline) * min(_SLACK_PX, settings.size // 4)
    places = places[inside(project(photo_from_mosaic, places[:, None] + core), size_of(photo)).all(axis=1)]
    view_from_mosaic = np.linalg.inv(reference.mosaic_from_view).astype(np.float64)
    windows = measure_windows(
        registration, project(view_from_mosaic, places - 0.5), settings.size / reference.step, dense
    )

    rows = []
    for (x, y), window in zip(places.tolist(), windows, strict=True):
        photo_from_crop = photo_from_view @ window.reference_from_window @ view_from_mosaic @ shifted(x, y)
        if inside(project(photo_from_crop, outline), size_of(photo)).all():
            rows.append(
                {
                    "x": x,
                    "y": y,
                    "size": settings.size,
                    "homography": (photo_from_crop / photo_from_crop[2, 2]).ravel().tolist(),
                    "ncc": window.ncc,
                    "misalignment_px": reference.step * window.misalignment,
                    "changed_share": window.changed,
                    "clipped_share": window.clipped,
                    "sharpness": 100 * window.gradient / reference.step,
                }
            )
    return rows, DenseWarp(registration.field.flow_xy, registration.trusted, photo_from_view, reference.step)
