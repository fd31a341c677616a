"""Which images a run was shown, by their fingerprints."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from thoraxrl.data.fingerprints import WORDS, Bits, cached_fingerprints, distinct, find_copies
from thoraxrl.data.studies import Study, image_paths
from thoraxrl.errors import UserError
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.storage.model import SeenImages, has_model, read_seen_images
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.tasks.task import Task, task_of

SEEN_SPLITS = ("train", "validation")


def own_images(task: Task[Any, Any]) -> SeenImages:
    return {split: fingerprints_of(task.studies(split), task.recipe.images.size)[:, 0] for split in SEEN_SPLITS}


def inherited_images(recipe: Recipe) -> SeenImages:
    return joined(map(images_of_run, recipe.parents))


def images_of_run(path: str | Path) -> SeenImages:
    """Its own and those that it inherited. A model that stores none has them read from its data, if that is there."""
    run = RunFolder.of_model(path)
    if (stored := _stored(path)) is not None:
        return stored
    return joined(found for each in run.lineage() if (found := known_images(each)) is not None)


def known_images(run: RunFolder) -> SeenImages | None:
    """None if they can no longer be known."""
    if (stored := _stored(run.path)) is not None:
        return stored
    try:
        task = task_of(run.read_recipe())
        return own_images(task) if task.dataset is None or run.lists(task.dataset) else None
    except UserError:
        return None


def joined(several: Iterable[SeenImages]) -> SeenImages:
    parts = [dict.fromkeys(SEEN_SPLITS, np.zeros((0, WORDS), np.uint64)), *several]
    return {split: distinct(np.concatenate([part[split] for part in parts])) for split in SEEN_SPLITS}


def fingerprints_of(studies: Sequence[Study], size: int) -> Bits:
    return cached_fingerprints(image_paths(studies), size)


def with_copies(studies: Sequence[Study], size: int, known: Bits) -> list[Study]:
    """Those that hold one of the `known` images."""
    found = find_copies(fingerprints_of(studies, size), known) if len(known) else ()
    copies = {path for path, is_copy in zip(image_paths(studies), found, strict=False) if is_copy}
    return [study for study in studies if not copies.isdisjoint(study.images)]


def _stored(path: str | Path) -> SeenImages | None:
    return read_seen_images(path) if has_model(path) else None
