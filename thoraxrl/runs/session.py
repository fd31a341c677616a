"""An Algorithm tied to its run folder: checkpoints, the history and the best model are written as it goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thoraxrl.agents.view_classifier import view_classifier
from thoraxrl.data.cache import cached_pixels
from thoraxrl.data.images import THUMBNAIL, thumbnails
from thoraxrl.data.studies import image_paths
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.algorithms import ALGORITHMS
from thoraxrl.policies.model_files import TrainedOn, save_model
from thoraxrl.policies.recipe import Recipe
from thoraxrl.runs.checkpoints import Checkpoints
from thoraxrl.runs.events import EventLog
from thoraxrl.runs.folder import RunFolder
from thoraxrl.runs.held_out import validation_overlap
from thoraxrl.runs.seen_images import inherited_images, joined, own_images

IMAGES_SCREENED, MOST_OTHERS = 256, 0.1


@contextmanager
def running(recipe: Recipe, remote: bool = False, shared_stages: str | None = None) -> Iterator[RecipeAlgorithm]:
    """A single learner runs in this process, unless it is `remote`."""
    config = ALGORITHMS[recipe.task].get_default_config().with_recipe(recipe)
    config.num_learners, config.shared_stages = int(remote), shared_stages
    algorithm = config.build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


class Session:
    def __init__(self, algorithm: RecipeAlgorithm, run: RunFolder, recipe: Recipe) -> None:
        """Resumes from the run's newest checkpoint, if it has one. `recipe` is what config.yaml will say."""
        self.algorithm, self.run = algorithm, run
        self._checkpoints = Checkpoints(run.checkpoints, recipe.checkpoints)
        self._published: Any = None
        self._events = EventLog(run.path)
        self.resumed = self._checkpoints.restore(algorithm)
        self.overlaps = [] if self.resumed else list(validation_overlap(algorithm.task))
        self._trained_on = _trained_on(algorithm)
        self._seen = joined([own_images(algorithm.task), inherited_images(algorithm.recipe)])
        run.describe(recipe, algorithm.task.dataset)
        algorithm.after_update = self.save_if_due
        if self.resumed:
            self._publish()

    @property
    def warnings(self) -> list[str]:
        """Those stored with the model."""
        fitted = self.algorithm.progress.best["fitted"] if self.algorithm.progress.best else {}
        return [*self._trained_on.warnings, *fitted.get("warnings", ())]

    def train_epoch(self) -> dict[str, Any]:
        self.algorithm.train()
        # A model with no checkpoint behind it could not be told from a finished run's.
        if self.algorithm.finished or not self._checkpoints.newest_first():
            self.save()
        self._publish()
        return self.algorithm.progress.history[-1]

    def take_over(self, checkpoint: Path) -> None:
        """Go on from a checkpoint that is not this run's own."""
        self.algorithm.load_checkpoint(str(checkpoint))
        self.save()
        self._publish()

    def save(self) -> None:
        self._checkpoints.save(self.algorithm)

    def save_if_due(self) -> None:
        if self._checkpoints.due:
            self.save()

    def _publish(self) -> None:
        algorithm, best = self.algorithm, self.algorithm.progress.best
        if best and best is not self._published:
            trained_on = self._trained_on.model_copy(update={"warnings": self.warnings})
            network = algorithm.recipe.task, algorithm.blueprint, algorithm.best_weights
            save_model(self.run.model, *network, best, trained_on, self._seen)
            self._published = best
        self.run.write_history(algorithm.progress.history)
        self._events.show(algorithm.progress.history)


def _trained_on(algorithm: RecipeAlgorithm) -> TrainedOn:
    task, recipe = algorithm.task, algorithm.recipe
    warnings, chests = list(task.warnings(algorithm.blueprint)), False
    if paths := image_paths(task.studies("train")):
        _, pixels, broken = cached_pixels(paths, max(recipe.images.size, THUMBNAIL))
        rows = [row for row, path in enumerate(paths) if path not in broken]
        views = view_classifier().views(thumbnails(pixels[rows[:: 1 + len(rows) // IMAGES_SCREENED]]))
        if not (chests := (others := views.count("other") / len(views)) <= MOST_OTHERS):
            warnings.append(
                f"{others:.0%} of the training images do not look like chest radiographs, so predict will refuse "
                "only blank pictures."
            )
    return TrainedOn(views=recipe.data.views, chest_radiographs=chests, labeller=recipe.labeller, warnings=warnings)
