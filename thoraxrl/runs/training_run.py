"""An Algorithm tied to its run folder: checkpoints, the history and the best model are written as it goes."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.storage.checkpoint import add_checkpoint, read_checkpoint, restore_newest_checkpoint
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.storage.tensorboard import TensorBoardLog
from thoraxrl.tasks.held_out import validation_overlap


@contextmanager
def open_algorithm(
    recipe: Recipe, remote: bool = False, callbacks: Sequence[type] = (), fits_later: bool = False
) -> Iterator[RecipeAlgorithm]:
    """A single learner runs in this process, unless it is `remote`."""
    config = definition(recipe.task).algorithm.get_default_config().with_recipe(recipe)
    config.fits_later = fits_later
    if callbacks:
        config.callbacks(list(callbacks))
    algorithm = config.learners(num_learners=recipe.hardware.learners if remote else None).build_algo()
    try:
        yield algorithm
    finally:
        algorithm.stop()


@contextmanager
def open_training_run(
    folder: RunFolder,
    recipe: Recipe,
    stored: Recipe,
    remote: bool = False,
    callbacks: Sequence[type] = (),
    ready: bool = True,
) -> Iterator[TrainingRun]:
    """`recipe` has this cluster's shares filled in. `stored` is what config.yaml will say.

    Where it is not to be `ready`, the caller restores a checkpoint or calls the Algorithm's `get_ready`.
    """
    with (
        open_algorithm(recipe, remote, callbacks, fits_later=True) as algorithm,
        closing(TensorBoardLog(folder.path)) as log,
    ):
        yield TrainingRun(algorithm, folder, stored, log, ready)


class TrainingRun:
    def __init__(
        self, algorithm: RecipeAlgorithm, folder: RunFolder, stored: Recipe, log: TensorBoardLog, ready: bool
    ) -> None:
        """Resumes from the folder's newest checkpoint, if it has one."""
        self.algorithm, self.folder, self._log = algorithm, folder, log
        self._settings, self._last_saved = stored.checkpoints, time.monotonic()
        self._published: Any = None
        self._published_before_rl: Any = None
        self.resumed = restore_newest_checkpoint(folder, algorithm.restore_checkpoint)
        self.overlaps = [] if self.resumed else list(validation_overlap(algorithm.task))
        self._exporter = algorithm.exporter
        if ready or self.resumed:
            algorithm.get_ready()  # First, so that a run which is refused for a full disk leaves no settings behind.
        folder.describe(stored, algorithm.task.dataset)
        algorithm.after_update = self.save_if_due
        if self.resumed:
            self._publish()

    @property
    def warnings(self) -> list[str]:
        """Those stored with the model."""
        return self._exporter.warnings(self.algorithm.progress.best)

    def train_epoch(self) -> dict[str, Any]:
        self.algorithm.train()
        self.record()
        return self.algorithm.progress.history[-1]

    def record(self) -> None:
        """Bring the folder up to date with the Algorithm."""
        # A model with no checkpoint behind it could not be told from a finished run's.
        if self.algorithm.finished or not self.folder.checkpoints_newest_first():
            self.save()
        self._publish()

    def take_over(self, checkpoint: Path) -> None:
        """Go on from a checkpoint that is not this run's own."""
        self.algorithm.restore_checkpoint(read_checkpoint(checkpoint))
        self.save()
        self._publish()

    def save(self) -> None:
        add_checkpoint(self.algorithm.to_checkpoint(), self.folder, self._settings.keep)
        self._last_saved = time.monotonic()

    def save_if_due(self) -> None:
        if time.monotonic() - self._last_saved >= self._settings.every_seconds:
            self.save()

    def _publish(self) -> None:
        progress = self.algorithm.progress
        if progress.best and progress.best is not self._published:
            self._exporter.save(self.folder.model, self.algorithm.best_weights, progress.best)
            self._published = progress.best
        if progress.before_rl is not self._published_before_rl:
            self.algorithm.save_model_before_rl(self.folder)
            self._published_before_rl = progress.before_rl
        self.folder.write_history(progress.history)
        self._log.write(progress.history)
        self.folder.sync()
