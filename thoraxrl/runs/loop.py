"""Driving one run to its end: progress, stopping on request, and recovery from a lost learner."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from thoraxrl.agents.compute import Compute
from thoraxrl.errors import LearnerLostError, UserError
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.progress import progress_bar, say, warn
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.callbacks import OnEpoch, for_rllib, needs_cluster, on_each_epoch
from thoraxrl.runs.cluster import cluster_address, connected, without_cluster
from thoraxrl.runs.logs import collapse_warnings, data_notes, epoch_line
from thoraxrl.runs.preflight import check_cluster, keeping_gpus, replan
from thoraxrl.runs.training_run import TrainingRun, open_algorithm, open_training_run
from thoraxrl.storage.run_folder import RunFolder

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def train_with_recovery(recipe: Recipe, run: RunFolder, callbacks: Sequence[Any] = ()) -> dict[str, Any]:
    hardware, restarts = recipe.hardware, recipe.checkpoints.restarts
    if run.model.exists() and not run.checkpoints_newest_first():
        raise UserError(f"{run} has a model and no checkpoint to resume from, and will not be overwritten.")
    with (
        _placed(recipe, run.path, needs_cluster(callbacks)) as planned,
        on_each_epoch(callbacks, recipe, run) as on_epoch,
    ):
        stored = keeping_gpus(recipe, planned)
        for restart in count(1):
            placed = recipe.model_copy(update={"hardware": planned})
            try:
                with open_training_run(run, placed, stored, _is_remote(hardware), for_rllib(callbacks)) as training:
                    warnings = _run_to_end(training, on_epoch)
                break
            except LearnerLostError as error:
                if restart > restarts:
                    raise
                say(f"{error}\nStarting again from the last checkpoint ({restart} of {restarts}).")
            planned = replan(recipe, planned)
    progress = training.algorithm.progress
    best = {key: (progress.best or {})[key] for key in ("stage", "epoch", "validation")}
    seconds = round(progress.seconds, 1)
    return {"run": str(run), "task": recipe.task, **best, "seconds": seconds, "warnings": warnings}


def cache_features(recipe: Recipe) -> list[str]:
    """On the machines of the recipe's learners. Returns the splits whose features training will read."""
    with _placed(recipe) as planned:
        placed = recipe.model_copy(update={"hardware": planned})
        with open_algorithm(placed, _is_remote(recipe.hardware), fits_later=True) as algorithm:
            return algorithm.cache_features(["train", "validation"])


@contextmanager
def _placed(recipe: Recipe, out: Path | None = None, wants_cluster: bool = False) -> Iterator[HardwareSettings]:
    """Joins or starts the cluster, where one is needed, and gives the hardware with its shares filled in."""
    remote = _is_remote(hardware := recipe.hardware)
    with connected(hardware, out) if remote or wants_cluster else without_cluster():
        yield check_cluster(recipe) if remote else _checked_here(hardware)


def _is_remote(hardware: HardwareSettings) -> bool:
    return hardware.learners > 1 or cluster_address(hardware) is not None


def _checked_here(hardware: HardwareSettings) -> HardwareSettings:
    """A GPU that cannot be used is named now, and not after the images have been decoded."""
    if hardware.gpus_per_learner != 0:
        Compute.choose(hardware.device)
    return hardware


def _run_to_end(training: TrainingRun, on_epoch: OnEpoch) -> list[str]:
    """Returns the warnings that it gave."""
    algorithm, progress = training.algorithm, training.algorithm.progress
    computes = algorithm.learner_group.each(lambda learner: str(learner.compute))
    beginning = f"Resuming after update {progress.updates} in" if training.resumed else "Training into"
    say(f"{beginning} {training.folder}. Learners: {len(computes)} ({'; '.join(dict.fromkeys(computes))}).")
    if algorithm.recipe.hardware.gpus_per_learner and any(each.startswith("cpu") for each in computes):
        warn("A learner was meant to have a GPU, and uses the CPU, because PyTorch finds no CUDA device there.")
    for note in data_notes(algorithm.task.dataset) if algorithm.task.dataset else ():
        say(note)
    for line in () if training.resumed else algorithm.learner_group.first(lambda learner: learner.policy.inheritance):
        say(line)
    warn(*(warnings := [*training.overlaps, *training.warnings]))
    with _deferred_stop() as stop_requests:
        while not algorithm.finished:
            stage = algorithm.stage
            epochs, batches = algorithm.recipe.stage(stage).epochs, len(algorithm.epoch_batches())
            done, after = progress.epoch * batches + progress.batch, _later_work(algorithm)
            with progress_bar(stage, epochs * batches, done, after) as advance:
                algorithm.after_update = partial(_after_update, training, advance, stop_requests)
                while not algorithm.finished and algorithm.stage == stage:
                    entry = training.train_epoch()
                    say("\n".join([epoch_line(entry, epochs), *collapse_warnings(entry)]))
                    on_epoch(entry)
    warn(*(later := [each for each in training.warnings if each not in warnings]))
    return warnings + later


def _later_work(algorithm: RecipeAlgorithm) -> float:
    """The second stage, as so many updates of the first, while that runs."""
    recipe, (first, second) = algorithm.recipe, algorithm.recipe.STAGES
    if algorithm.stage == second:
        return 0
    studies = recipe.stage(second).epochs * algorithm.updates_per_epoch(second) * recipe.stage(second).batch_size
    return studies * recipe.second_stage_cost / recipe.stage(first).batch_size


def _after_update(training: TrainingRun, advance: Callable[[], None], stop_requests: list[int]) -> None:
    advance()
    if not stop_requests:
        training.save_if_due()
        return
    training.save()
    say(f"Stopped, and saved in {training.folder}. To go on, repeat the command with --resume.")
    raise KeyboardInterrupt if stop_requests[0] == signal.SIGINT else SystemExit(128 + stop_requests[0])


@contextmanager
def _deferred_stop() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM, to be obeyed between updates. A second Ctrl-C stops at once."""
    requests: list[int] = []

    def collect(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in requests:
            raise KeyboardInterrupt
        requests.append(number)

    in_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, collect) for number in STOP_SIGNALS if in_main_thread}
    try:
        yield requests
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
