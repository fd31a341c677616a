"""`thoraxrl prepare`."""

from typing import Any

from thoraxrl.commands.gpus import can_have_gpus
from thoraxrl.data.cache import split_pixels
from thoraxrl.data.fingerprints import cached_fingerprints
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import SPLITS, image_paths
from thoraxrl.envs import CLASSIFY_ENV_ID, REPORT_ENV_ID
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import default_task, definition
from thoraxrl.runs.config import Overrides, data_settings, make_recipe, parse_overrides, placement_flags


def prepare(
    data: PathLike,
    *,
    preset: str | None = None,
    config: PathLike | None = None,
    set: Overrides | None = None,
    task: str | None = None,
    features: bool = False,
    address: str | None = None,
    learners: int | None = None,
    gpus_per_learner: float | None = None,
) -> dict[str, Any]:
    """Build the image cache that `train` would, with the same settings. Without a `task`, the data decides.

    With `features`, the `learners` also share the work of caching a frozen backbone's features on their machines.
    """
    placement = placement_flags(None, address, learners, gpus_per_learner)
    if placement and not features:
        raise UserError("--address, --learners and --gpus-per-learner go with --features.")
    dataset = read_dataset(data, data_settings(set)) if task is None else None
    task = task or default_task(dataset)
    recipe = make_recipe(
        task, data, preset, config, parse_overrides(set) | placement, can_have_gpus=can_have_gpus if features else None
    )
    if features and not (recipe.backbone.frozen and recipe.env.id in (None, REPORT_ENV_ID, CLASSIFY_ENV_ID)):
        raise UserError("Features are cached ahead only for backbone.frozen=true and the built-in environments.")
    if dataset is None or recipe.data != data_settings(set).model_copy(update={"path": recipe.data.path}):
        dataset = read_dataset(data, recipe.data)
    env = definition(task).environment
    used = [split for split in SPLITS if any(study.split == split for study in dataset.studies)]
    files = {split: split_pixels(dataset, split, env.needs(dataset), recipe.images.size).file for split in used}
    for split in used:
        cached_fingerprints(image_paths(dataset.split(split, env.needs(dataset))), recipe.images.size)
    return {
        "images": sum(len(study.images) for study in dataset.studies),
        "size": recipe.images.size,
        "bytes": sum(file.stat().st_size for file in files.values()),
        "files": {split: str(file) for split, file in files.items()},
        **({"features": _cache_features(recipe)} if features else {}),
    }


def _cache_features(recipe: Recipe) -> list[str]:
    from thoraxrl.runs.loop import cache_features  # Torch and Ray take seconds to import.

    return cache_features(recipe)
