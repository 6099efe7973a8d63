import cv2
import numpy as np
import pytest

from ispw_tools.curate.importing import import_dataset
from ispw_tools.dataset.pictures import write_png
from ispw_tools.isp.colour import srgb_decode
from ispw_tools.isp.mosaic import unpack
from ispw_tools.jobs import Workers

SIDE = 176


def scene(seed, side=SIDE):
    """An 8-bit picture whose channels share most of their detail, as a photo's do."""
    rng = np.random.default_rng(seed)
    detail = cv2.GaussianBlur(rng.normal(0, 220, (side, side)), (0, 0), 2.5)[..., None]
    colour = cv2.GaussianBlur(rng.normal(0, 400, (side, side, 3)), (0, 0), 12)
    return (118 + detail + colour).clip(0, 255).astype(np.uint8)


def mosaic_of(srgb, light=(0.5, 1, 0.7)):
    camera = 64 + 959 * srgb_decode(np.ascontiguousarray(srgb)) * light
    sites = [camera[::2, ::2, 0], camera[::2, 1::2, 1], camera[1::2, ::2, 1], camera[1::2, 1::2, 2]]
    return unpack(np.rint(sites).astype(np.uint16), "RGGB")


@pytest.fixture
def in_process(monkeypatch):
    """Score without starting a pool, which costs a second each time."""
    monkeypatch.setattr(Workers, "map", lambda _, function, items: ((i, function(i)) for i in items))


@pytest.fixture(scope="session")
def shoot(tmp_path_factory):
    """`ds`: 3 captures of 2 crops a split, whose targets are 3 px off. `perfect` and `noisy` predict them."""
    root = tmp_path_factory.mktemp("shoot")
    for seed, (split, capture, crop) in enumerate(np.ndindex(2, 3, 2)):
        wide, name = scene(seed, SIDE + 8), f"c{capture}_{crop}.png"
        seen, folder = wide[4:-4, 4:-4], root / "source" / ("test", "train")[split]
        write_png(folder / "raw" / name, mosaic_of(seen))
        write_png(folder / "srgb" / name, wide[2:-6, 7:-1])
        if split == 0:
            noise = np.random.default_rng(seed).normal(0, 4 + 3 * capture, seen.shape)
            write_png(root / "perfect" / name, seen)
            write_png(root / "noisy" / name, (seen + noise).clip(0, 255).astype(np.uint8))
    patterns = {role: f"{{split}}/{folder}/{{capture}}_{{name}}.png" for role, folder in _FOLDERS.items()}
    import_dataset("pairs", root / "source", root / "ds", black=64, white=1023, **patterns)
    return root


_FOLDERS = {"raw": "raw", "target": "srgb"}
