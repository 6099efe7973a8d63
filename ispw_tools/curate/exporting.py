"""Write a dataset's kept samples in a format that other tools read, with a dataset card."""

import os
import shutil
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from ispw_tools.curate.card import Card
from ispw_tools.curate.formats import WRITERS, Files, Writer
from ispw_tools.curate.publishing import Publication, Sample
from ispw_tools.curate.rulings import pending_changes
from ispw_tools.dataset.files import PARTIAL_SUFFIX
from ispw_tools.dataset.folder import DatasetFolder, Row, open_dataset
from ispw_tools.dataset.summary import by_split
from ispw_tools.dataset.usable import stale_frames
from ispw_tools.errors import DatasetError, SourceError, UsageError
from ispw_tools.progress import progress_bar

_CARD = "README.md"
_MAX_THREADS = 8
"""More only wait for the one that writes."""
_CROPS_A_BATCH = 8
Encoded = tuple[Row, Files] | SourceError


@dataclass(frozen=True)
class Exported:
    card: Path
    counts: dict[str, int]
    """Samples, by split."""
    problems: list[str]
    """Pictures that are missing or damaged. Their samples are left out."""
    notes: list[str]


def export_dataset(
    dataset: str | Path,
    format: Literal["zrr", "webdataset", "hf"],
    out: str | Path,
    *,
    license: str | None = None,
    title: str | None = None,
    with_names: bool = False,
    whole: bool = False,
    shard_mb: float = 500,
    jobs: int | None = None,
    progress: bool = True,
) -> Exported:
    """Write the kept samples to the new or empty folder `out`.

    No file's name or tags and no annotator's name is published, unless `with_names` asks for the names.
    `whole` takes the frames of `build-crops --whole` instead of crops. One dataset always gives the same
    bytes, and an export that is stopped leaves no visible file.
    """
    opened, out = open_dataset(dataset), Path(out)
    _check(opened, format, out, shard_mb)
    publication = Publication(opened, whole, with_names)
    card, problems = Card(publication), []
    encoded = _encoded(publication, WRITERS[format], jobs)
    with _staged(out) as folder, ExitStack() as stack:
        writers: dict[str, Writer] = {}
        stack.enter_context(closing(encoded))
        for sample, result in progress_bar("Exporting", progress, encoded, total=publication.count()):
            if isinstance(result, SourceError):
                problems.append(str(result))
                continue
            if sample.split not in writers:
                writer = WRITERS[format](publication, folder, sample.split, int(shard_mb * 1e6))
                writers[sample.split] = stack.enter_context(closing(writer))
            writers[sample.split].add(*result)
            card.add(sample)
        if not card.counts:
            cause = f"None of its samples can be read: {problems[0]}" if problems else "Its report says why."
            raise DatasetError(f"{dataset} has nothing to export. {cause}")
        (folder / _CARD).write_bytes(card.text(format, title, license).encode())
    return Exported(out / _CARD, by_split(card.counts), problems, list(_notes(opened, license)))


def _check(dataset: DatasetFolder, form: str, out: Path, shard_mb: float) -> None:
    if form not in WRITERS:
        raise UsageError(f"--format is {form}. Give {', '.join(WRITERS)}.")
    if form == "zrr" and dataset.kind == "night":
        raise UsageError(f"{dataset.root} holds night frames, and zrr is for crops. Give webdataset or hf.")
    if not 0 < shard_mb <= 10**6:
        raise UsageError(f"--shard-mb is {shard_mb}. Give a size such as 500.")
    if out.is_file() or any(out.glob("[!.]*")):
        raise UsageError(f"{out} is not empty, and nothing is overwritten. Choose a new folder with -o.")
    for source in dataset.info["sources"].values():
        if out.resolve().is_relative_to(source):
            raise UsageError(f"{out} lies in the source folder {source}. Choose another folder with -o.")
    if dataset.kind == "crops" and (pending := pending_changes(dataset)).rows > pending.restored.total():
        raise DatasetError(
            f"{dataset.root} has reviews or splits that its manifests do not show yet. Run `ispw-tools "
            "filter` on it first."
        )


def _notes(dataset: DatasetFolder, licence: str | None) -> Iterator[str]:
    if stale := stale_frames(dataset):
        yield f"Frames left out, since their edited target is stale: {stale:,}."
    if not licence:
        yield "The card states no licence. Give one with --license, such as cc-by-4.0."


def _encoded(
    publication: Publication, writer: type[Writer], jobs: int | None
) -> Generator[tuple[Sample, Encoded], None, None]:
    """In order, on threads that keep a few batches ahead: `Executor.map` would take all into memory."""

    def encode(sample: Sample) -> tuple[Sample, Encoded]:
        try:
            return sample, writer.encode(publication, sample)
        except SourceError as error:
            return sample, error

    count = jobs or min(os.cpu_count() or 1, _MAX_THREADS)
    samples, size = (
        publication.samples(writer.shuffled),
        _CROPS_A_BATCH if publication.manifest == "crops" else 1,
    )
    ahead: deque[Future[list[tuple[Sample, Encoded]]]] = deque()
    with ThreadPoolExecutor(count) as threads:
        while batch := list(islice(samples, size)):
            ahead.append(threads.submit(list, map(encode, batch)))
            if len(ahead) > count:
                yield from ahead.popleft().result()
        for future in ahead:
            yield from future.result()


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A hidden folder whose content moves up into `out` when the block ends without an error."""
    stage = out / f".export{PARTIAL_SUFFIX}"
    shutil.rmtree(stage, ignore_errors=True)  # of an export that was killed
    stage.mkdir(parents=True)
    try:
        yield stage
        for entry in sorted(stage.iterdir(), key=lambda entry: entry.name == _CARD):
            entry.rename(out / entry.name)
    finally:
        shutil.rmtree(stage)
