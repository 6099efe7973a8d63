"""Self-contained HTML pages. Each extends `templates/base.html`; all values are escaped."""

import base64
from functools import cache
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import NDArray

from ispw_tools.dataset.files import atomic_path
from ispw_tools.dataset.pictures import encode_jpeg


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("ispw_tools.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": data_uri, "thousands": "{:,}".format}
    return environment


def write_page(path: Path, template: str, **values: object) -> Path:
    """Fill in a template. It is streamed, so pictures that a generator makes are never all in memory."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", errors="replace") as file:
        file.writelines(_templates().get_template(template).generate(**values))
    return path


def data_uri(picture: NDArray[np.uint8] | bytes) -> str:
    """For `<img src="{{ rgb | picture }}">`: from pixels, or from a JPEG file's bytes."""
    jpeg = picture if isinstance(picture, bytes) else encode_jpeg(picture)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
