"""One trial of a search, as Tune sees it.

A trial first reports the epochs that its folder already holds. So resuming a search is submitting its
trials again: the scheduler and the searcher are rebuilt from those reports, and nothing is unpickled.
"""

import math
import shutil
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.tune import Trainable

from thoraxrl.errors import LearnerLostError, cause_of
from thoraxrl.search.plan import Plan
from thoraxrl.search.space import Point, point_name
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.storage.search_folder import TrialFolder, TrialRecord

REPEAT = "__trial_index__"  # where Tune's Repeater counts the seeds of a point


def trial_identity(config: dict[str, Any], plan: Plan) -> tuple[str, Point, int]:
    """A trial's name, point and seed. Optuna is given the index of a listed value, which may be a mapping."""
    trial, space = config["trial"], plan.search.dimensions
    point = trial["point"]
    if plan.search.searcher == "optuna":
        point = {key: value if space[key].bounds else space[key].examples[value] for key, value in point.items()}
    point = {key: space[key].clipped(point[key]) for key in space}
    seed = trial.get("seed", plan.search.seeds[config.get(REPEAT, 0)])
    return trial.get("name") or f"{point_name(point)}-seed{seed}", point, seed


class Trial(Trainable):
    def setup(self, config: dict[str, Any], plan: Plan) -> None:
        self._plan, self._stack = plan, ExitStack()
        self._folder = self._stack.enter_context(TrialFolder.to_write(str(plan.folder.trial(self.trial_name))))
        self._stack.enter_context(self._folder.locked(wait=True))  # Optuna may draw a point twice.
        _, point, seed = trial_identity(config, plan)
        self._record = replace(self._folder.read_record() or TrialRecord(point, seed), point=point)
        self._history = self._folder.read_history()
        # A history with epochs missing cannot be ranked, whatever the record says.
        if self._record.status == "failed" or not plan.recipes(point, seed)[-1].is_finished(self._history):
            self._record = replace(self._record, status="stopped", cause="")
        self._folder.write_record(self._record)
        # Under PBT the past may be another trial's, and the scheduler needs none of it.
        self._reported = max(0, len(self._history) - 1) if plan.search.scheduler == "pbt" else 0
        self._training: Any = None

    def step(self) -> dict[str, Any]:
        if self._reported >= len(self._history) and self._record.status == "stopped":
            self._train_one_more_epoch()
        self._reported = min(self._reported + 1, len(self._history))
        known, failed = self._history[: self._reported], self._record.status == "failed"
        score = None if failed else known[-1]["validation"][self._plan.search.ranked_by]
        best = None if failed else self._plan.best_score(self._record.point, known)
        return {
            "epochs": self._reported - self._plan.unranked_epochs,
            "score": math.nan if score is None else score,
            "best": math.nan if best is None else best,
            "cause": self._record.cause,
            "done": failed or (self._record.status == "finished" and self._reported == len(self._history)),
        }

    def _train_one_more_epoch(self) -> None:
        from thoraxrl.search.shared_stage import share_first_stage

        try:
            training = self._open_training()
            if self._plan.shares_first_stage and training.algorithm.progress.stage == 0:
                share_first_stage(training.algorithm, self._plan.folder)
                training.record()
            while len(training.algorithm.progress.history) <= self._reported and not training.algorithm.finished:
                training.train_epoch()
        except LearnerLostError:
            raise  # Tune starts the trial again.
        except Exception as error:
            self._record = replace(self._record, status="failed", cause=cause_of(error))
        else:
            self._history = list(training.algorithm.progress.history)
            if self._plan.search.scheduler == "pbt":
                self._reported = len(self._history) - 1
            if training.algorithm.finished:
                self._finish()
        self._folder.write_record(self._record)
        for run in self._runs() if self._record.status == "finished" else ():
            shutil.rmtree(run.checkpoints, ignore_errors=True)
        self._folder.sync()

    def _runs(self) -> list[RunFolder]:
        earlier = range(1, 1 + len(self._plan.variant(self._record.point).before))
        return [*map(self._folder.earlier, earlier), self._folder]

    def _finish(self) -> None:
        from thoraxrl.search.measures import MEASURES

        self._record = replace(self._record, status="finished", figures={})
        hardware = self._plan.base.hardware
        # Ray leaves every GPU visible to a process that has reserved none, as with remote learners.
        has_gpu = bool(hardware.gpus_per_learner) and hardware.learners == 1
        try:
            for name in self._plan.search.measure:
                self._record.figures.update(MEASURES[name](self._runs(), "auto" if has_gpu else "cpu"))
        except Exception as error:
            self._record.cause = f"Trained, and not measured: {cause_of(error)}"

    def _open_training(self) -> Any:
        # Imported here, since a trial that only reports its past needs no torch.
        from thoraxrl.runs.training_run import open_training_run

        if self._training is None:
            *earlier, recipe = self._plan.recipes(self._record.point, self._record.seed, self.trial_name)
            for run, own in zip(self._runs(), earlier, strict=False):
                run.path.mkdir(exist_ok=True)
                with open_training_run(run, own, self._plan.stored(own)) as training:
                    while not training.algorithm.finished:
                        training.train_epoch()
            shares = self._plan.shares_first_stage and recipe.stage(recipe.STAGES[0]).epochs > 0
            self._training = self._stack.enter_context(
                open_training_run(self._folder, recipe, self._plan.stored(recipe), ready=not shares)
            )
        return self._training

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Only PBT asks, to pause this trial or to copy it into another."""
        from thoraxrl.storage.checkpoint import write_checkpoint

        if self._record.status == "stopped" or (self._record.status == "finished" and self._training is not None):
            write_checkpoint(self._open_training().algorithm.to_checkpoint(), Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        from thoraxrl.storage.checkpoint import is_checkpoint

        if is_checkpoint(Path(checkpoint_dir)):
            self._open_training().take_over(Path(checkpoint_dir))
            self._history = list(self._training.algorithm.progress.history)
            self._reported = len(self._history)
            self._record = replace(self._record, status="stopped")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The next trial takes over this process, and is spared the seconds of importing torch."""
        self.cleanup()
        Trial.setup(self, new_config, self._plan)
        return True

    def cleanup(self) -> None:
        with self._stack:
            training, self._training = self._training, None
            if training is not None and self._record.status == "stopped":
                training.save()
