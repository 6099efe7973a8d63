"""`filter_crops`: keep crops by other limits."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from ispw_tools.crops.settings import Limits
from ispw_tools.curate.applying import apply_decisions
from ispw_tools.curate.reporting import write_report
from ispw_tools.curate.rulings import Changes, Court, limits_in_force, pending_changes
from ispw_tools.dataset.columns import numbers
from ispw_tools.dataset.folder import DatasetFolder, open_dataset, writing
from ispw_tools.errors import UsageError
from ispw_tools.jobs import Workers


def filter_crops(
    dataset: str | Path,
    *,
    min_ncc: float | None = None,
    max_misalignment: float | None = None,
    max_changed: float | None = None,
    max_clipped: float | None = None,
    min_sharpness: float | None = None,
    thin_flat: float | None = None,
    dry_run: bool = False,
    confirm: Callable[[Changes], bool] = lambda _: True,
    jobs: int | None = None,
    progress: bool = True,
) -> Changes:
    """Judge a dataset's crops by other limits, which later builds obey too. One left at None stays.

    `thin_flat` sets `min_sharpness` so that this share of the crops goes, the flattest first. `confirm`
    is shown what would change; if it returns False, or with `dry_run`, nothing is written.
    """
    chosen = {"min_ncc": min_ncc, "max_misalignment": max_misalignment, "max_changed": max_changed}
    chosen |= {"max_clipped": max_clipped, "min_sharpness": min_sharpness}
    if thin_flat is not None and (min_sharpness is not None or not 0 <= thin_flat < 1):
        raise UsageError("--thin-flat takes a share from 0 to under 1, and replaces --min-sharpness.")
    with (
        nullcontext(open_dataset(dataset, "crops")) if dry_run else writing(dataset, "crops") as folder,
        Workers(jobs, progress=progress) as workers,
    ):
        if folder.imported and any(value is not None for value in (*chosen.values(), thin_flat)):
            raise UsageError(
                f"{dataset} was imported, so its crops have no measures to set limits on. Reject crops with "
                "`ispw-tools review`."
            )
        limits = limits_in_force(folder).changed(**chosen)
        if thin_flat is not None:
            limits = limits.changed(min_sharpness=_sharpness_at(folder, limits, thin_flat, progress))
        changes = pending_changes(folder, limits, progress)
        if not confirm(changes) or dry_run:
            return changes
        if not folder.imported:
            folder.decisions.record("limits", {"crops": vars(limits)})
            folder.update(settings=folder.info["settings"] | {"limits": vars(limits)})
        changes = apply_decisions(folder, workers)
        write_report(folder, progress)
        return changes


def _sharpness_at(dataset: DatasetFolder, limits: Limits, share: float, progress: bool) -> float:
    hearings = Court(dataset, limits.changed(min_sharpness=0)).hearings(progress)
    values = np.concatenate([[], *(numbers(crops["sharpness"])[ruling.kept] for crops, ruling in hearings)])
    values = np.sort(values[~np.isnan(values)])
    return float(values[flattest]) if (flattest := int(share * len(values))) else 0.0
