"""The one Algorithm behind cross-entropy, policy-gradient and DQN training.

`training_step` is one update; `train` is one epoch and its validation.
"""

import hashlib
import json
import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from ray.rllib.algorithms.algorithm import Algorithm
from torch import Tensor

from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.errors import UserError
from thoraxrl.files import atomically
from thoraxrl.policies.checkpoint import Snapshot, read_checkpoint, write_checkpoint
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.identity import identify, require_same_identity
from thoraxrl.policies.learner import Result, Work
from thoraxrl.policies.learners import Learners, learner_errors
from thoraxrl.policies.task import Metrics, in_batches
from thoraxrl.policies.tasks import task_of


@dataclass
class Progress:
    """Where training stands. The order of the data follows from it and the seed."""

    stage: int = 0
    epoch: int = 0
    batch: int = 0
    updates: int = 0
    seconds: float = 0
    epoch_count: int = 0
    epoch_sums: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Any] | None = None
    """The best epoch's entry in the history, with what was `fitted` to its validation."""


class RecipeAlgorithm(Algorithm):
    config: RecipeConfig

    def setup(self, config: RecipeConfig) -> None:
        self.recipe = config.parsed_recipe()
        self.task = task_of(self.recipe)
        self.blueprint = self.task.checked_blueprint()
        with EnvBatch(self.task.env_maker("validation", self.blueprint)) as envs:
            self._validation_batches = self.task.assessment_batches(envs, "validation")
        self._identity = identify(self.blueprint, self.task.dataset)
        self._order: tuple[Any, list[list[Key]]] = (None, [])
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.after_update: Callable[[], None] = lambda: None
        self._skip_finished_stages()

        with ExitStack() as until_built, learner_errors():
            self._envs = until_built.enter_context(EnvBatch(self.task.env_maker("train", self.blueprint)))
            given, self.config = self.config, self._for_learners(config)
            super().setup(self.config)
            until_built.pop_all()
        self.config = given  # Tune logs it with every result, so it must not hold the data set.
        self.learners: Learners = self.learner_group

    def _for_learners(self, config: RecipeConfig) -> RecipeConfig:
        env, config = self._envs.env, config.copy(copy_frozen=False)
        config.environment(observation_space=env.observation_space, action_space=env.action_space)
        build = {"blueprint": self.blueprint, "recipe": self.recipe}
        return config.rl_module(model_config=build).learners(learner_config_dict={"task": self.task})

    def _setup_logdir(self) -> None:
        if self._storage:
            super()._setup_logdir()
        else:
            self._logdir = tempfile.gettempdir()  # Nothing is logged there; the default litters the home folder.

    @property
    def finished(self) -> bool:
        return self.progress.stage == len(self.recipe.STAGES)

    @property
    def stage(self) -> str:
        return self.recipe.STAGES[min(self.progress.stage, len(self.recipe.STAGES) - 1)]

    def epoch_batches(self) -> list[list[Key]]:
        if self._order[0] != (epoch := (self.progress.stage, self.progress.epoch)):
            random = np.random.default_rng([self.recipe.seed, *epoch, *b"order"])
            keys = self._envs.epoch_keys(random, self.recipe.env.episodes_per_epoch)
            self._order = epoch, in_batches(keys, self.task.episodes_per_update(self.stage))
        return self._order[1]

    def step(self) -> dict[str, Any]:
        """Under Tune, `best/<metric>` is the score of the model that the run would keep.

        Tune wants a number for its metric in every result, so one that is not defined yet is NaN.
        """
        if self.config.shared_stages and self.progress.stage == 0:
            self._share_first_stage(Path(self.config.shared_stages))
        elif not self.finished:
            self._train_epoch()
        last, best = self.progress.history[-1], self.progress.best or {"validation": {}}
        scores = {
            side: {name: math.nan if (score := own.get(name)) is None else score for name in last["validation"]}
            for side, own in (("validation", last["validation"]), ("best", best["validation"]))
        }
        return {**last, **scores, "done": self.finished}

    def training_step(self) -> None:
        started, progress, batches = time.monotonic(), self.progress, self.epoch_batches()
        keys, updates = batches[progress.batch], self.recipe.stage(self.stage).epochs * len(batches)
        update = progress.epoch * len(batches) + progress.batch
        result = self.learn(Work(self.stage, update, updates, keys, [None] * len(keys)))
        progress.epoch_count += result.count
        progress.epoch_sums = _added([progress.epoch_sums, result.sums])
        progress.batch += 1
        progress.updates += 1
        progress.seconds += time.monotonic() - started

    def learn(self, work: Work) -> Result:
        shards = [work.shard(rank, len(self.learners)) for rank in range(len(self.learners))]
        results = self.learners.each(lambda learner, shard: learner.update(shard), shards)
        return Result(
            sum(result.count for result in results),
            _added([result.sums for result in results]),
            [episode for result in results for episode in result.experiences],
        )

    def evaluate(self) -> Metrics:
        """The validation metrics of the weights as they are now."""
        return self.task.summarise(self._validation_records())

    def _validation_records(self) -> list[Any]:
        batches, count, stage = self._validation_batches, len(self.learners), self.stage
        shares = [batches[rank::count] for rank in range(count)]
        answers = self.learners.each(lambda learner, share: learner.validate(stage, share), shares)
        return [record for number in range(len(batches)) for record in answers[number % count][number // count]]

    def _train_epoch(self) -> None:
        progress = self.progress
        while progress.batch < len(self.epoch_batches()):
            self.training_step()
            self.after_update()
        started, records = time.monotonic(), self._validation_records()
        validation = self.task.summarise(records)
        progress.seconds += time.monotonic() - started
        entry = {
            "stage": self.stage,
            "epoch": progress.epoch + 1,
            "updates": progress.updates,
            "seconds": round(progress.seconds, 1),
            "train": {name: total / max(1, progress.epoch_count) for name, total in progress.epoch_sums.items()},
            "validation": validation,
        }
        if self._is_best(validation) and self.task.gives_a_model(self.stage):
            self.best_weights = self.learners.first(lambda learner: learner.network_weights())
            progress.best = {**entry, "fitted": self.task.fit_to_validation(records, self.blueprint)}
        progress.history.append(entry)
        progress.epoch, progress.batch, progress.epoch_count, progress.epoch_sums = (progress.epoch + 1, 0, 0, {})
        self._skip_finished_stages()

    def _is_best(self, validation: Metrics) -> bool:
        metric, best = self.recipe.select_by, self.progress.best
        if (score := validation[metric]) is None:
            raise UserError(f"{metric} cannot choose a model: the validation split has too few findings to define it.")
        if best is None or (self.recipe.select_from == "last_stage" and best["stage"] != self.stage):
            return True
        return not score < best["validation"][metric]

    def _skip_finished_stages(self) -> None:
        while not self.finished and self.progress.epoch >= self.recipe.stage(self.stage).epochs:
            self.progress.stage, self.progress.epoch, self.progress.batch = self.progress.stage + 1, 0, 0

    def _share_first_stage(self, folder: Path) -> None:
        """The first run to come trains the stage. Those that would do the same wait, and take its result."""
        ignored = self.recipe.second_stage_only() | {"hardware", "checkpoints"}
        described = json.dumps([self.recipe.model_dump(exclude=ignored), self._identity], sort_keys=True)
        shared = folder / hashlib.sha256(described.encode()).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(shared.with_suffix(".lock")):
            if not shared.exists():
                while self.progress.stage == 0:
                    self._train_epoch()
                with atomically(shared) as partial:
                    self.save_checkpoint(str(partial))
                return
        self.load_checkpoint(str(shared))
        if "reward" in ignored:  # It was measured with the other run's reward.
            for entry in filter(None, (*self.progress.history, self.progress.best)):
                entry["validation"]["reward"] = None

    def snapshot(self) -> Snapshot:
        state = self.learners.first(lambda learner: learner.training_state())
        values = {"identity": self._identity, "progress": asdict(self.progress)}
        return Snapshot(values, {**state, "best": self.best_weights})

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        require_same_identity(snapshot.values["identity"], self._identity)
        state = {group: snapshot.tensors[group] for group in ("module", "optimiser")}
        self.learners.each(lambda learner, own: learner.restore_training_state(own), [state] * len(self.learners))
        self.progress, self.best_weights = Progress(**snapshot.values["progress"]), snapshot.tensors["best"]
        if self.progress.history and self.progress.batch == 0:
            # Which stages are over depends on this recipe's epochs, and not on those of the one that saved.
            last = self.progress.history[-1]
            self.progress.stage, self.progress.epoch = self.recipe.STAGES.index(last["stage"]), last["epoch"]
        self._skip_finished_stages()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        write_checkpoint(self.snapshot(), Path(checkpoint_dir))

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.restore_snapshot(read_checkpoint(Path(checkpoint_dir)))

    def save_to_path(self, path: str | Path | None = None, **kwargs: Any) -> str:
        folder = str(path or tempfile.mkdtemp(prefix="thoraxrl-checkpoint-"))
        self.save_checkpoint(folder)
        return folder

    def restore_from_path(self, path: str | Path, **kwargs: Any) -> None:
        self.load_checkpoint(str(path))

    def cleanup(self) -> None:
        try:
            self.learners.shutdown()
        finally:
            self._envs.close()


def _added(sums: list[dict[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for each in sums:
        total.update(each)
    return dict(total)
