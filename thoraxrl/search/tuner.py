"""Running the trials of a search with Ray Tune."""

import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from ray.tune.search import ConcurrencyLimiter, Repeater
from ray.tune.search.optuna import OptunaSearch

from thoraxrl.errors import TrainingError
from thoraxrl.progress import console, say
from thoraxrl.reaper import reaped_folder
from thoraxrl.runs.environment import environment_variables
from thoraxrl.search.plan import Plan
from thoraxrl.search.space import Dimension, point_name
from thoraxrl.search.trial import Trial, trial_identity
from thoraxrl.storage.output_folder import UNFINISHED
from thoraxrl.stores.store import Store

ASHA_REDUCTION = 2
OPTUNA_RANDOM_POINTS = 5


class Reporter(tune.Callback):
    def __init__(self, plan: Plan, trials: int) -> None:
        self._metric, self._trials = plan.search.ranked_by, trials
        self._patience, self._last_busy = plan.base.hardware.wait_seconds, time.monotonic()
        self._folder, self.ended, self.errors = plan.folder, 0, list[str]()

    def on_step_end(self, iteration: int, trials: Any, **info: Any) -> None:
        """Tune would wait for ever on a cluster that others keep busy."""
        if any(trial.status == trial.RUNNING for trial in trials):
            self._last_busy = time.monotonic()
        elif time.monotonic() - self._last_busy > self._patience:
            raise TrainingError(
                f"No trial could start for {self._patience:g} s. To wait longer, raise hardware.wait_seconds."
            )

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self.ended += 1
        outcome = trial.last_result.get("cause") or f"{self._metric} {trial.last_result.get('best', math.nan):.4f}"
        say(f"Trial {self.ended} of {self._trials} ({trial}): {outcome}")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        """Its process died at every try, or it failed where it could not note the cause itself."""
        self.ended += 1
        cause, folder = str(trial.get_error()).strip().rpartition("\n")[2], self._folder.trial(str(trial))
        self._folder.refresh()
        if (record := folder.read_record()) and record.status != "finished":
            folder.write_record(replace(record, status="failed", cause=cause))
        else:
            self.errors.append(cause)
        say(f"Trial {self.ended} of {self._trials} ({trial}): {cause}")


def run_trials(plan: Plan) -> list[str]:
    """Returns the errors that no trial's record holds. Raises KeyboardInterrupt if it was told to stop."""
    with reaped_folder(f"{UNFINISHED}tune-", plan.folder.path) as scratch:  # for Tune's pickles, which we never read
        try:
            return _run_trials(plan, scratch)
        finally:
            plan.folder.remove(scratch.name)


def _run_trials(plan: Plan, scratch: Path) -> list[str]:
    search, hardware = plan.search, plan.base.hardware
    learner = {"CPU": hardware.cpus_per_learner, "GPU": hardware.gpus_per_learner}
    resources = tune.PlacementGroupFactory(
        [learner] if hardware.learners == 1 else [{}, *[learner] * hardware.learners]
    )
    space, searcher, trials = _optuna(plan) if search.searcher == "optuna" else _listed(plan)
    reporter = Reporter(plan, trials)
    tuner = tune.Tuner(
        tune.with_resources(tune.with_parameters(Trial, plan=plan), resources),
        param_space={"trial": space},
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            reuse_actors=_no_trial_comes_twice(plan),
            scheduler=_scheduler(plan),
            num_samples=trials if searcher else 1,
            trial_name_creator=lambda trial: trial_identity(trial.config, plan)[0],
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name=scratch.name,
            **_tunes_storage(plan),
            verbose=0,
            callbacks=[reporter],
            failure_config=tune.FailureConfig(max_failures=plan.base.checkpoints.restarts),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False, num_to_keep=4),
        ),
    )
    # Plug-ins and relative paths are found from the user's directory, so trials must stay in it.
    switches = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0", "RAY_AIR_NEW_OUTPUT": "0"}
    with environment_variables(switches), _terminate_as_interrupt(), redirect_stdout(console.file):
        tuner.fit()
    if reporter.ended < trials:
        say(f"Stopped. To go on with the search in {plan.folder}, repeat the command with --resume.")
        raise KeyboardInterrupt
    return reporter.errors


def _no_trial_comes_twice(plan: Plan) -> bool:
    """A process that waits to be reused holds its last trial's lock. PBT pauses trials, and Optuna may draw a point
    again unless the space is continuous."""
    search = plan.search
    is_continuous = any(each.uniform or each.log_uniform for each in search.dimensions.values())
    return search.scheduler != "pbt" and (search.searcher != "optuna" or is_continuous)


def _tunes_storage(plan: Plan) -> dict[str, Any]:
    """Only PBT needs every node to reach it, to copy one trial into another."""
    if plan.folder.uri and plan.search.scheduler == "pbt":
        return {"storage_path": (store := Store(plan.folder.uri)).root, "storage_filesystem": store.filesystem}
    return {"storage_path": str(plan.folder.path)}


def _listed(plan: Plan) -> tuple[Any, None, int]:
    trials = []
    for point in plan.search.points():
        for seed in plan.search.seeds:
            name = f"{point_name(point)}-seed{seed}"
            record = plan.folder.trial(name).read_record()  # PBT may have moved its point since.
            trials.append({"name": name, "point": record.point if record else point, "seed": seed})
    return tune.grid_search(trials), None, len(trials)


def _optuna(plan: Plan) -> tuple[Any, Any, int]:
    search, seeds = plan.search, len(plan.search.seeds)
    optuna.logging.set_verbosity(logging.ERROR)
    earlier = {point_name(record.point): record.point for _, record in plan.folder.trials()}
    again = [
        {
            f"trial/point/{key}": v if search.dimensions[key].bounds else search.dimensions[key].examples.index(v)
            for key, v in point.items()
        }
        for point in earlier.values()
    ]
    # A new seed for a resumed search, or its random draws would repeat the first ones.
    sampler = optuna.samplers.TPESampler(seed=len(again), n_startup_trials=OPTUNA_RANDOM_POINTS)
    searcher = OptunaSearch(metric="best", mode="max", sampler=sampler, points_to_evaluate=again or None)
    space = {
        key: _domain(each) if each.bounds else tune.choice(list(range(len(each.examples))))
        for key, each in search.dimensions.items()
    }
    # Unlimited, Tune would draw points long before it has results to draw them from.
    limited = ConcurrencyLimiter(Repeater(searcher, seeds) if seeds > 1 else searcher, plan.at_once)
    return {"point": space}, limited, max(search.trials or 0, len(again)) * seeds


def _domain(dimension: Dimension) -> Any:
    if dimension.integer:
        return tune.randint(dimension.integer[0], dimension.integer[1] + 1)
    if dimension.log_uniform:
        return tune.loguniform(*dimension.log_uniform)
    return tune.uniform(*dimension.uniform) if dimension.uniform else dimension.examples


def _scheduler(plan: Plan) -> Any:
    search, common = plan.search, {"time_attr": "epochs", "metric": "score", "mode": "max"}
    if search.scheduler == "asha":
        # Trials end by themselves, so the limit only has to be beyond any of them.
        return ASHAScheduler(**common, grace_period=search.grace_epochs, reduction_factor=ASHA_REDUCTION, max_t=2**20)
    if search.scheduler == "pbt":
        mutations = {"trial": {"point": {key: _domain(each) for key, each in search.dimensions.items()}}}
        # In step, or a trial that ran ahead would be compared with others that are only younger.
        return PopulationBasedTraining(
            **common,
            perturbation_interval=search.grace_epochs,
            hyperparam_mutations=mutations,
            log_config=False,
            synch=True,
        )
    return None


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Tune winds its trials down on Ctrl-C, and not on SIGTERM."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
