"""Storing a trained model, with what prediction and the leak guard must know of its training."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from thoraxrl.agents.settings import ModelSpec
from thoraxrl.agents.view_classifier import view_classifier
from thoraxrl.data.cache import cached_pixels
from thoraxrl.data.images import THUMBNAIL, thumbnails
from thoraxrl.data.sampling import evenly_spaced
from thoraxrl.data.studies import image_paths
from thoraxrl.storage.model import TrainedOn, save_model
from thoraxrl.tasks.seen_images import inherited_images, joined, own_images
from thoraxrl.tasks.task import Task

IMAGES_SCREENED, MOST_OTHERS = 256, 0.1


class ModelExporter:
    def __init__(self, task: Task[Any, Any], spec: ModelSpec) -> None:
        self._task, self._spec = task, spec
        self._trained_on = _trained_on(task, spec)
        self._seen = joined([own_images(task), inherited_images(task.recipe)])

    def warnings(self, best: Mapping[str, Any] | None) -> list[str]:
        return [*self._trained_on.warnings, *(best["fitted"].get("warnings", ()) if best else ())]

    def save(self, folder: Path, weights: dict[str, Tensor], best: Mapping[str, Any]) -> None:
        """`best` is the chosen epoch's entry in the history, with what was `fitted` to its validation."""
        spec, weights = self._task.model_after(best["stage"], self._spec, weights)
        trained_on = self._trained_on.model_copy(update={"warnings": self.warnings(best)})
        save_model(folder, self._task.recipe.task, spec, weights, best, trained_on, self._seen)

    def save_unfinished(
        self, folder: Path, weights: dict[str, Tensor], stage: str, epoch: int, predictions: Sequence[Any]
    ) -> None:
        """Weights that no epoch has chosen, with their `predictions` for the validation split."""
        fitted = self._task.fit_to_validation(predictions, self._spec, stage)
        fitted["warnings"] = [*fitted.get("warnings", ()), f"The model was saved early, in the {stage} stage."]
        validation = self._task.summarise(predictions, self._spec, stage)
        self.save(folder, weights, {"stage": stage, "epoch": epoch, "validation": validation, "fitted": fitted})


def _trained_on(task: Task[Any, Any], spec: ModelSpec) -> TrainedOn:
    recipe, warnings, chests = task.recipe, list(task.warnings(spec)), False
    if paths := image_paths(task.studies("train")):
        _, pixels, broken = cached_pixels(paths, max(recipe.images.size, THUMBNAIL))
        rows = [row for row, path in enumerate(paths) if path not in broken]
        views = view_classifier().views(thumbnails(pixels[list(evenly_spaced(rows, IMAGES_SCREENED))]))
        if not (chests := (others := views.count("other") / len(views)) <= MOST_OTHERS):
            warnings.append(
                f"{others:.0%} of the training images do not look like chest radiographs, so predict will refuse "
                "only blank pictures."
            )
    return TrainedOn(views=recipe.data.views, chest_radiographs=chests, labeller=recipe.labeller, warnings=warnings)
