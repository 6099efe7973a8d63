"""SIFT + RANSAC on small pictures: do two frames show one view, and how do they overlap?"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.cells import sample
from ispw_tools.align.geometry import (
    Matrix,
    Size,
    centre,
    corners,
    inside,
    jacobian,
    magnification,
    pixel_grid,
    project,
    resized,
    size_of,
)

SIDE_PX = 512
"""The longer side of the pictures that SIFT sees."""
MIN_INLIERS = 12
_MAX_POINTS = 1000
_RATIO = 0.85
_LOOSE_MATCHES, _MIN_LOOSE_INLIERS = 40, 5
_THUMBNAIL_PX = 96
_INLIER_SHARE_OF_SIDE = 2.5 / SIDE_PX


@dataclass(frozen=True)
class Features:
    points_xy: NDArray[np.float32]
    """(N, 2) in the pixels of the full-size frame as it is stored, the strongest first."""
    descriptors: NDArray[np.uint8]
    """(N, 128) SIFT."""
    size: Size
    """Of the full-size frame."""
    thumbnail: NDArray[np.uint8]
    """Grey, as stored."""


@dataclass(frozen=True)
class Match:
    second_from_first: Matrix
    inliers: int
    off_centre: float
    """How far apart the frames' centres look, as a share of the second frame's longer side."""


def shrink(picture: NDArray, side_px: int) -> NDArray:
    """The picture with its longer side at most `side_px`, low-passed."""
    scale = side_px / max(picture.shape[:2])
    if scale >= 1:
        return picture
    width, height = (max(1, round(side * scale)) for side in size_of(picture))
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)


def find_features(small_rgb: NDArray[np.uint8], size: Size, mirrored: bool = False) -> Features:
    """Features of a frame of `size`, from a small copy of it.

    SIFT takes any rotation but no reflection, so a frame that is stored `mirrored` is flipped for it.
    """
    grey = cv2.cvtColor(small_rgb, cv2.COLOR_RGB2GRAY)
    thumbnail = shrink(grey, _THUMBNAIL_PX)
    # Local equalisation gives a dim RAW and a contrasty JPEG the same strongest points.
    grey = cv2.createCLAHE(3.0, (4, 4)).apply(cv2.flip(grey, 1) if mirrored else grey)
    sift = cv2.SIFT.create(_MAX_POINTS, 3, 0.02, 10, 1.6, cv2.CV_8U, True)
    keypoints, descriptors = sift.detectAndCompute(grey, None)
    if not keypoints:
        return Features(np.empty((0, 2), np.float32), np.empty((0, 128), np.uint8), size, thumbnail)
    table = np.array([(point.angle, *point.pt, -point.response) for point in keypoints])
    order = np.lexsort(table.T)  # RANSAC depends on the order, so it must be fixed
    points = table[order, 1:3]
    if mirrored:
        points[:, 0] = grey.shape[1] - 1 - points[:, 0]
    points = project(resized(size_of(grey), size), points)
    return Features(points.astype(np.float32), np.asarray(descriptors, np.uint8)[order], size, thumbnail)


def root_sift(descriptors: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Unit vectors whose dot product is the Hellinger kernel (Arandjelović and Zisserman, 2012)."""
    values = descriptors.astype(np.float32)
    return np.sqrt(values / np.maximum(values.sum(axis=1, keepdims=True), 1))


def match_features(first: Features, second: Features) -> Match | None:
    """The homography between two frames, or None unless they clearly share a view."""
    if min(len(first.points_xy), len(second.points_xy)) < MIN_INLIERS:
        return None
    ours, theirs, distinct = _nearest_matches(root_sift(first.descriptors), root_sift(second.descriptors))
    source, target = first.points_xy[ours], second.points_xy[theirs]
    limit_px = _INLIER_SHARE_OF_SIDE * max(second.size)
    if distinct >= MIN_INLIERS:
        fit = cv2.findHomography(source[:distinct], target[:distinct], cv2.RANSAC, limit_px, maxIters=500)
        match = _match(first, second, source[:distinct], *fit)
        if match and match.inliers >= max(MIN_INLIERS, 0.15 * distinct):
            return match
    # Noise or a bare scene leaves few points. They are enough to propose a view for the pictures to confirm.
    source, target = source[:_LOOSE_MATCHES], target[:_LOOSE_MATCHES]
    if len(source) < _MIN_LOOSE_INLIERS:
        return None
    affine, agreeing = cv2.estimateAffine2D(source, target, None, cv2.RANSAC, 2 * limit_px, 2000)
    match = _match(
        first, second, source, None if affine is None else np.vstack([affine, (0, 0, 1)]), agreeing
    )
    confirmed = match and match.inliers >= _MIN_LOOSE_INLIERS and _correlation(first, second, match) > 0.5
    return match if confirmed else None


def _match(
    first: Features, second: Features, source: NDArray, homography: NDArray | None, agreeing: NDArray
) -> Match | None:
    if homography is None or not _plausible(homography, first.size):
        return None
    # SIFT gives one place several orientations, which are no further evidence.
    inliers = len(np.unique(source[agreeing.ravel() > 0].view(np.complex64)))
    distance = np.linalg.norm(project(homography, centre(first.size)) - centre(second.size))
    return Match(homography, inliers, float(distance) / max(second.size))


def _correlation(first: Features, second: Features, match: Match) -> float:
    """Of the thumbnails' detail at even contrast, so that one shared horizon is not enough."""
    size = size_of(first.thumbnail)
    homography = (
        resized(second.size, size_of(second.thumbnail)) @ match.second_from_first @ resized(size, first.size)
    )
    positions = cv2.perspectiveTransform(pixel_grid(size), homography)
    shared = inside(positions, size_of(second.thumbnail))
    if shared.sum() < 1500 or shared.sum() * magnification(homography, centre(size)) ** 2 < 1500:
        return 0
    details = []
    for thumbnail in (first.thumbnail, sample(second.thumbnail, positions)):
        grey = cv2.GaussianBlur(thumbnail.astype(np.float32), (0, 0), 1)
        detail = grey - cv2.blur(grey, (9, 9))
        details.append((detail / np.sqrt(cv2.blur(detail * detail, (15, 15)) + 4))[shared])
    ours, theirs = details
    return float(ours @ theirs / np.sqrt((ours @ ours) * (theirs @ theirs) + 1e-9))


def _nearest_matches(first: NDArray, second: NDArray) -> tuple[NDArray, NDArray, int]:
    """Index pairs, each point used once, the most distinct first; and how many pass Lowe's ratio test."""
    likeness = first @ second.T
    rows = np.arange(len(first))
    nearest = likeness.argmax(axis=1)
    best = likeness[rows, nearest]
    likeness[rows, nearest] = -1
    squared_ratios = (1 - best + 1e-6) / (1 - likeness.max(axis=1) + 1e-6)
    order = np.argsort(squared_ratios, kind="stable")
    order = order[np.sort(np.unique(nearest[order], return_index=True)[1])]
    return order, nearest[order], int((squared_ratios[order] < _RATIO**2).sum())


def _plausible(homography: Matrix, size: Size) -> bool:
    """Could two cameras that look the same way differ so? Chance fits fold or squash the frame."""
    depth = corners(size) @ homography[2, :2] + homography[2, 2]
    longer, shorter = np.linalg.svd(jacobian(homography, centre(size)), compute_uv=False)
    return bool(depth.min() > 0.4 * depth.max() and shorter > 0.6 * longer)
