"""From each sample's scores to means, differences and what must be said of them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ispw_tools.benchmark.entries import Entry
from ispw_tools.benchmark.intervals import Estimate, estimate
from ispw_tools.benchmark.protocols import METRICS, PSNR_LIMIT_DB, Protocol
from ispw_tools.benchmark.results import Difference, Scored
from ispw_tools.benchmark.samples import Sample
from ispw_tools.benchmark.scoring import Scores
from ispw_tools.metrics import MS_SSIM_MIN_SIDE, angular_statistics

_FEW_SCENES = 10

Columns = dict[str, np.ndarray]
"""One entry's values by metric, in the samples' order; NaN where a sample has no truth for the metric."""


def columns_of(samples: list[Sample], scores: dict[str, Scores]) -> Columns:
    columns = {
        metric: np.array([scores[sample.id].get(metric, np.nan) for sample in samples])
        for metric in (*METRICS, "valid_share")
    }
    # A mean over only the pictures that are large enough would be of another set.
    if np.isnan(columns["ms_ssim"][[bool(sample.target) for sample in samples]]).any():
        del columns["ms_ssim"]
    return {metric: values for metric, values in columns.items() if not np.isnan(values).all()}


def _estimates(samples: list[Sample], columns: Columns) -> dict[str, Estimate]:
    captures = np.array([sample.capture for sample in samples])
    known = {metric: ~np.isnan(columns[metric]) for metric in METRICS if metric in columns}
    return {metric: estimate(columns[metric][has], captures[has]) for metric, has in known.items()}


def summary_of(entry: Entry, samples: list[Sample], columns: Columns) -> Scored:
    angles = columns.get("angular_error")
    angular = None if angles is None else angular_statistics(angles[~np.isnan(angles)])
    return Scored(entry.name, _estimates(samples, columns), angular, entry.cost)


def difference_of(samples: list[Sample], columns: dict[str, Columns], first: str, second: str) -> Difference:
    shared = columns[first].keys() & columns[second].keys()
    differences = {metric: columns[first][metric] - columns[second][metric] for metric in shared}
    return Difference(first, second, _estimates(samples, differences))


def captures_among(samples: list[Sample]) -> int | None:
    """How many there are, if the dataset records them."""
    captures = {sample.row["capture_id"] for sample in samples}
    return None if None in captures else len(captures)


def notes_on(
    samples: list[Sample], columns: list[Columns], protocol: Protocol, wanted: set[str], stale: int
) -> Iterator[str]:
    """What a reader needs to know of how these scores were taken."""
    yield from protocol.describe(METRICS.keys() & set().union(*columns), with_flow=not samples[0].is_aligned)
    count = captures_among(samples)
    pictured = sum(bool(sample.target) for sample in samples)
    if samples[0].manifest == "wholes":
        yield "Only pixels that each frame's mask trusts count."
    if len({sample.raw for sample in samples}) < len(samples):
        yield "A RAW that has targets of several exposures is scored against each."
    if 0 < pictured < len(samples):
        yield f"{pictured:,} of the frames have a target; picture scores are over those."
    if stale:
        yield f"Frames left out, since their edited target is stale: {stale:,}."
    if 1 in (count, len(samples)):
        yield "One capture gives no interval."
    elif count is None:
        yield (
            "In brackets: 95% intervals from resampling crops. Their captures are not known, so the "
            "intervals are too narrow if crops share one."
        )
    else:
        yield f"In brackets: 95% intervals from resampling the {count:,} captures."
        scenes = len({sample.camera.get("scene") or sample.capture for sample in samples})
        if scenes < _FEW_SCENES:
            yield f"With only {scenes} distinct scene{'s' * (scenes > 1)}, they are too narrow for new ones."
    if "ms_ssim" in wanted and pictured and not any("ms_ssim" in own for own in columns):
        yield f"MS-SSIM needs pictures with sides of {MS_SSIM_MIN_SIDE} pixels."
    if any((own[metric] == PSNR_LIMIT_DB).any() for own in columns for metric in own if "psnr" in metric):
        yield f"An exact prediction counts as {PSNR_LIMIT_DB:g} dB."


def per_sample_table(samples: list[Sample], columns: dict[str, Columns], protocol: Protocol) -> pa.Table:
    identity = {
        "sample_id": [sample.id for sample in samples],
        "name": [sample.name for sample in samples],
        "capture_id": pa.array([sample.row["capture_id"] for sample in samples], pa.string()),
        "protocol": [protocol.name] * len(samples),
    }
    tables = [
        pa.table(
            {"entry": [entry] * len(samples), **identity}
            | {metric: pa.array(values, mask=np.isnan(values)) for metric, values in own.items()}
        )
        for entry, own in columns.items()
    ]
    return pa.concat_tables(tables, promote_options="default")
