"""The callbacks of `thoraxrl.train`: plain functions, Tune's loggers and RLlib's callbacks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any
from uuid import uuid4

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.tune.logger import LoggerCallback

from thoraxrl.errors import UserError
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.storage.run_folder import RunFolder

OnEpoch = Callable[[dict[str, Any]], Any]


def for_rllib(callbacks: Sequence[Any]) -> list[type]:
    return [each for each in callbacks if isinstance(each, type) and issubclass(each, RLlibCallback)]


def needs_cluster(callbacks: Sequence[Any]) -> bool:
    """Tune's logger for Weights & Biases runs in an actor."""
    return any(kind.__name__ == "WandbLoggerCallback" for each in callbacks for kind in type(each).__mro__)


class RunAsTrial:
    """What Tune's loggers read of a trial."""

    def __init__(self, recipe: Recipe, run: RunFolder) -> None:
        self.config, self.evaluated_params = recipe.model_dump(mode="json"), dict[str, Any]()
        self.trial_id = uuid4().hex[:12]  # Weights & Biases takes two runs with one id for the same.
        self.trial_name = self.experiment_dir_name = run.path.name
        self.trainable_name, self.experiment_tag = recipe.task, ""
        # Loggers write here, and some upload all of it. The run folder itself holds patients' ids.
        self.local_path = self.logdir = self.path = str(logs := run.path / "logs")
        self.checkpoint, self.last_result, self._logs = None, dict[str, Any](), logs

    def init_local_path(self) -> None:
        self._logs.mkdir(exist_ok=True)

    def __str__(self) -> str:
        return self.trial_name


@contextmanager
def on_each_epoch(callbacks: Sequence[Any], recipe: Recipe, run: RunFolder) -> Iterator[OnEpoch]:
    """The loggers start with the first epoch, so that a run which is refused leaves nothing behind."""
    loggers = [each for each in callbacks if isinstance(each, LoggerCallback)]
    functions = [each for each in callbacks if each not in (*loggers, *for_rllib(callbacks))]
    for each in functions:
        if isinstance(each, type) or not callable(each):
            raise UserError(f"{each!r} is no function, instance of Tune's LoggerCallback or subclass of RLlibCallback.")
    trial: Any = RunAsTrial(recipe, run)

    def report(entry: dict[str, Any]) -> None:
        for logger in loggers if not trial.last_result else ():
            stack.enter_context(_logging(logger, trial))
        epochs = len(run.read_history())
        trial.last_result = {**entry, "training_iteration": epochs, "time_total_s": entry["seconds"]}
        for logger in loggers:
            logger.on_trial_result(epochs, [trial], trial, deepcopy(trial.last_result))
        for function in functions:
            function(deepcopy(entry))

    with ExitStack() as stack:
        yield report


@contextmanager
def _logging(logger: LoggerCallback, trial: Any) -> Iterator[None]:
    trial.init_local_path()
    logger.setup(stop=None, num_samples=1, total_num_samples=1)
    logger.on_trial_start(0, [trial], trial)
    end = logger.on_trial_error
    try:
        yield
        end = logger.on_trial_complete
    finally:
        end(trial.last_result.get("training_iteration", 0), [trial], trial)
        logger.on_experiment_end([trial])
