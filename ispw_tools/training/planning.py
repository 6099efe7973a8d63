"""What a training will do: its samples, the design that fits them, and the steps of each phase."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ispw_tools.dataset.folder import open_dataset
from ispw_tools.errors import UsageError
from ispw_tools.models.base import IspModel
from ispw_tools.training.crops import CropDataset
from ispw_tools.training.frames import NightDataset
from ispw_tools.training.recipes import Design
from ispw_tools.training.runs import open_samples
from ispw_tools.training.samples import Samples


def choose_samples(
    dataset: str | Path | Samples, validation: Samples | None, design: Design
) -> tuple[Samples, Samples | None]:
    """The samples to learn from, and those to score if there are any."""
    for given in (dataset, validation or dataset):
        found = given.folder if isinstance(given, Samples) else open_dataset(given)
        if found.kind != design.kind:
            raise UsageError(
                f"{found.root} is a {found.kind} dataset, and {design.model} needs a {design.kind} one. "
                f"Add --model {'cbunet' if found.kind == 'night' else 'ispw'}, or name another dataset."
            )
    if not isinstance(dataset, Samples):
        folder, dataset = dataset, open_samples(design, dataset, "train", cache=False)
        if validation is None and dataset.splits["val"]:
            validation = open_samples(design, folder, "val", cache=False)
    return dataset, validation


def fitted(design: Design, samples: Samples) -> Design:
    """The design, less what these samples cannot give it, so that rendering does as training did."""
    if not isinstance(samples, CropDataset):
        needs = {"angular_loss": "illuminant", "colour_matrix": "srgb_from_camera"}
        lacking = {
            name: False for name, column in needs.items() if not all(row[column] for row in samples.rows)
        }
        return replace(design, network=replace(design.network, **lacking))
    recipe = design.recipe
    if recipe.shading and not samples.shading:
        raise UsageError(
            "The setting shading needs samples that have it. Use CropDataset(..., shading=True)."
        )
    window = min(recipe.window, max(min(samples.size(0)) - 2, 16))  # flips need two pixels to spare
    as_shot = recipe.as_shot and samples.knows_light
    return replace(design, recipe=replace(recipe, window=window, shading=samples.shading, as_shot=as_shot))


def plan_steps(
    design: Design, model: IspModel, samples: Samples, total: int | None, processes: int
) -> dict[str, int]:
    """The steps of each phase that has something to learn, and something to learn it from."""
    recipe, lengths = design.recipe, {}
    lacks_targets = isinstance(samples, NightDataset) and not samples.has_targets
    for phase, length in recipe.phases.items():
        if length and model.learners(phase) and (phase == "illuminant" or not lacks_targets):
            batch = recipe.batch_of(phase)
            if batch % processes:
                raise UsageError(
                    f"A batch of {batch} cannot be shared evenly by {processes} processes. Make --set batch "
                    f"and --set joint_batch multiples of {processes}."
                )
            lengths[phase] = math.ceil(length * len(samples) / batch) if recipe.unit == "epochs" else length
    if not lengths:
        cause = "the dataset has no targets" if lacks_targets else "no phase has any steps"
        raise UsageError(f"With these settings {design.model} has nothing to learn: {cause}. Change --set.")
    if total is None:
        return lengths
    if total < len(lengths):
        raise UsageError(f"{design.model} has {len(lengths)} phases, so --steps must be at least that.")
    ends = np.cumsum([0, *lengths.values()]) / sum(lengths.values()) * (total - len(lengths))
    return dict(zip(lengths, (np.diff(ends.round()) + 1).astype(int).tolist(), strict=True))
