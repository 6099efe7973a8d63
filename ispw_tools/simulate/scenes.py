"""Synthetic scenes as 8-bit sRGB."""

import string

import cv2
import numpy as np
from numpy.typing import NDArray

from ispw_tools.align.geometry import Size

_FRACTION_BITS = 4  # OpenCV draws at fixed-point positions, so edges fall between pixels
_ONE = 1 << _FRACTION_BITS


def dead_leaves(size: Size, rng: np.random.Generator, smallest_px: float | None = None) -> NDArray[np.uint8]:
    """Overlapping discs and polygons, (height, width, 3), with detail at every scale and no repeats.

    Radii follow the r⁻³ law that gives the statistics of photographs (Lee, Mumford and Huang, 2001), from
    `smallest_px` up. By default that grows with the picture, so that a large one stays quick to draw.
    """
    width, height = size
    smallest = smallest_px or max(2.5, (width * height) ** 0.5 / 400)
    largest = max(max(size) / 4, 2 * smallest)
    mean_area = 2 * np.pi * smallest**2 * np.log(largest / smallest)
    count = int(2.5 * width * height / mean_area) + 1
    radii = rng.uniform(largest**-2, smallest**-2, count) ** -0.5
    centres = rng.uniform(0, size, (count, 2))
    colours = _colours(count + 1, rng)
    angles = rng.uniform(0, 2 * np.pi, (count, 1)) + np.pi / 2 * (
        np.arange(4) + rng.normal(0, 0.2, (count, 4))
    )
    corners = centres[:, None] + 1.25 * radii[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], -1)

    image = np.full((height, width, 3), colours.pop(), np.uint8)
    shapes = zip(_fixed(centres).tolist(), _fixed(radii).tolist(), _fixed(corners), colours, strict=True)
    for index, (centre, radius, polygon, colour) in enumerate(shapes):
        if index % 2:
            cv2.circle(image, centre, radius, colour, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)
        else:
            cv2.fillConvexPoly(image, polygon, colour, cv2.LINE_AA, _FRACTION_BITS)
    return image


def edges(size: Size, rng: np.random.Generator) -> NDArray[np.uint8]:
    """A smooth wall crossed by wires, beams and railings, many of them nearly level or upright."""
    image = _wash(size, rng)
    reach = max(size)
    tilt = rng.normal(0, 0.1)
    for colour in _colours(int(rng.integers(2, 14)), rng):
        angle = rng.uniform(0, np.pi) if rng.random() < 0.4 else tilt + np.pi / 2 * rng.integers(2)
        along, across = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        centre, half_length = rng.uniform(0, size), reach * rng.uniform(0.1, 1)
        thickness = int(np.exp(rng.uniform(0, 3.5)))
        pitch = thickness * rng.uniform(1.5, 4) + 3
        for bar in range(rng.integers(3, 20) if rng.random() < 0.3 else 1):
            ends = centre + bar * pitch * across + np.outer([-1, 1], half_length * along)
            start, end = _fixed(ends).tolist()
            cv2.line(image, start, end, colour, thickness, cv2.LINE_AA, _FRACTION_BITS)
    return image


def text(size: Size, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Lines of random lettering in many sizes, as on signs."""
    image = _wash(size, rng)
    alphabet = list(string.ascii_letters + string.digits + " " * 10)
    baseline = 0
    while baseline < size[1]:
        scale = float(np.exp(rng.uniform(-1, 1)))
        baseline += int(scale * rng.uniform(26, 50))
        words = "".join(rng.choice(alphabet, int(size[0] / (12 * scale)) + 1))
        font, thickness = int(rng.integers(5)), int(rng.integers(1, 3 + int(scale)))
        cv2.putText(image, words, (0, baseline), font, scale, _colours(1, rng)[0], thickness, cv2.LINE_AA)
    return image


def lamps(size: Size, rng: np.random.Generator) -> NDArray[np.float32]:
    """Light to add to a linear scene, in which white is 1: stars, bulbs and tubes, with their glow."""
    light = np.zeros((size[1], size[0], 3), np.float32)
    for _ in range(rng.integers(1, 7)):
        colour = (np.exp(rng.uniform(-3, 3) + rng.normal(0, 0.5, 3))).tolist()
        start = rng.uniform(0, size)
        end = start + rng.normal(0, 20, 2) * (rng.random() < 0.3)
        thickness = int(np.exp(rng.uniform(0, 3.5)))
        cv2.line(light, start.astype(int).tolist(), end.astype(int).tolist(), colour, thickness)
    glow = np.asarray(cv2.GaussianBlur(light, (0, 0), rng.uniform(2, 6)), np.float32)
    return light + np.float32(rng.uniform(0, 0.1)) * glow


def _colours(count: int, rng: np.random.Generator) -> list[list[float]]:
    """Colours that differ more in lightness than in hue, as those of real things do."""
    lightness = rng.uniform(15, 240, (count, 1))
    tint = rng.normal(0, rng.uniform(0.08, 0.3), (count, 3))
    return np.clip(lightness * np.exp(tint), 0, 255).tolist()


def _wash(size: Size, rng: np.random.Generator) -> NDArray[np.uint8]:
    corners = np.array(_colours(1, rng)[0]) * np.exp(
        rng.normal(0, 0.2, (2, 2, 1)) + rng.normal(0, 0.04, (2, 2, 3))
    )
    return np.clip(cv2.resize(corners, size, interpolation=cv2.INTER_CUBIC), 0, 255).astype(np.uint8)


def _fixed(pixels: NDArray[np.floating]) -> NDArray[np.int32]:
    return np.rint(pixels * _ONE).astype(np.int32)
