"""What both views need: a dataset that other commands may rewrite meanwhile, and the form of a change."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Response
from fastapi.responses import JSONResponse
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from ispw_tools.dataset.decisions import Decision
from ispw_tools.dataset.folder import DatasetFolder, open_dataset
from ispw_tools.dataset.pictures import encode_jpeg
from ispw_tools.dataset.png import encode_png

Loaded = TypeVar("Loaded")
Json = dict[str, Any]
Text = Annotated[str, Field(min_length=1, max_length=200)]
Revision = Annotated[int, Field(ge=0, lt=2**53)]


class Change(BaseModel):
    """Sent with each decision: who makes it, and the revision of each key that they were looking at."""

    author: Text | None = None
    based_on: dict[str, Revision]


class Fresh(Generic[Loaded]):
    """Something loaded from a dataset, and loaded again once dataset.json or these manifests change."""

    def __init__(
        self, dataset: DatasetFolder, manifests: Sequence[str], load: Callable[[DatasetFolder], Loaded]
    ) -> None:
        self._root, self._load, self._lock = dataset.root, load, threading.Lock()
        self._paths = [dataset.root / "dataset.json", *map(dataset.manifest_path, manifests)]
        self._stamps = self._stamped()
        self._loaded = load(dataset)

    def __call__(self) -> Loaded:
        with self._lock:
            if (stamps := self._stamped()) != self._stamps:
                self._loaded, self._stamps = self._load(open_dataset(self._root)), stamps
            return self._loaded

    @contextmanager
    def unaffected(self) -> Iterator[None]:
        """What this block writes is no reason to load again. Needs the dataset's lock."""
        before = self._stamped()
        yield
        with self._lock:
            if self._stamps == before:
                self._stamps = self._stamped()

    def _stamped(self) -> list[tuple[int, int] | None]:
        return [
            (path.stat().st_mtime_ns, path.stat().st_size) if path.exists() else None for path in self._paths
        ]


def standing(decision: Decision | None) -> Json:
    """A decision as the pages hold it."""
    if decision is None:
        return {"value": None, "revision": 0, "author": None}
    return {"value": decision.value, "revision": decision.revision, "author": decision.author}


def conflict(theirs: Mapping[str, Mapping[str, Any]]) -> JSONResponse:
    """The answer to a change that was not stored, with what stands by now for each of its keys."""
    return JSONResponse(theirs, 409)


def picture_response(picture: NDArray, exact: bool = False) -> Response:
    if exact:
        return Response(encode_png(picture), media_type="image/png")
    return Response(encode_jpeg(picture, 90), media_type="image/jpeg")
