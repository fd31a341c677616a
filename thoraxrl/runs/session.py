"""An Algorithm tied to its run folder: checkpoints, the history and the best model are written as it goes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.algorithms import ALGORITHMS
from thoraxrl.policies.model_files import save_model
from thoraxrl.policies.recipe import Recipe
from thoraxrl.runs.checkpoints import Checkpoints
from thoraxrl.runs.events import EventLog
from thoraxrl.runs.folder import RunFolder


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
        run.describe(recipe, algorithm.task.dataset)
        algorithm.after_update = self.save_if_due
        if self.resumed:
            self._publish()

    def train_epoch(self) -> dict[str, Any]:
        result = self.algorithm.train()
        # A model with no checkpoint behind it could not be told from a finished run's.
        if self.algorithm.finished or not self._checkpoints.newest_first():
            self.save()
        self._publish()
        return result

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
            save_model(self.run.model, algorithm.recipe.task, algorithm.blueprint, algorithm.best_weights, best)
            self._published = best
        self.run.write_history(algorithm.progress.history)
        self._events.show(algorithm.progress.history)
