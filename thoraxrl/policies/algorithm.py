"""The one Algorithm behind cross-entropy, policy-gradient and DQN training.

`training_step` is one update. `train` is one epoch and its validation.
"""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import numpy as np
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, EVALUATION_RESULTS, LEARNER_RESULTS
from ray.tune import PlacementGroupFactory
from torch import Tensor

from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.errors import UserError
from thoraxrl.metrics.rl_gain import rl_gain
from thoraxrl.policies.checkpointing import Checkpointing
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.distributed.group import FailFastLearnerGroup, learner_errors
from thoraxrl.policies.progress import Progress
from thoraxrl.policies.ray_internals import NoLogFolder, no_implicit_cluster
from thoraxrl.policies.results import EpisodeStats, LifetimeCounts, rllib_results
from thoraxrl.policies.unsupported import UnsupportedMethods
from thoraxrl.policies.update import UpdateRequest, UpdateResult
from thoraxrl.progress import warn
from thoraxrl.tasks.task import in_batches, task_of


class RecipeAlgorithm(Checkpointing, UnsupportedMethods, NoLogFolder, Algorithm):
    config: RecipeConfig
    learner_group: FailFastLearnerGroup

    def __init__(self, *arguments: Any, **options: Any) -> None:
        with no_implicit_cluster():
            super().__init__(*arguments, **options)

    @classmethod
    def default_resource_request(cls, config: Any) -> PlacementGroupFactory:
        """What Tune reserves for a trial. With remote learners, the driver only hands out keys."""
        config = cls.get_default_config().update_from_dict(config)
        config.validate()
        learners, share = config.learner_resources()
        return PlacementGroupFactory([{}, *[share] * learners] if learners else [share])

    def setup(self, config: RecipeConfig) -> None:
        self.recipe = config.parsed_recipe()
        self.task = task_of(self.recipe)
        self.spec = self.task.checked_spec()
        with EnvBatch(self.task.env_maker("validation", self.spec)) as envs:
            self.validation_batches = self.task.evaluation_batches(envs, "validation")
        self.progress, self.lifetime = Progress(), LifetimeCounts()
        self.progress.align_with(self.recipe)
        self.best_weights: dict[str, Tensor] = {}
        self.weights_before_rl, self.scores_before_rl = {}, {}
        self.after_update: Callable[[], None] = lambda: None
        self._order: tuple[Any, list[list[Key]]] = (None, [])
        self._sampled = EpisodeStats()
        self._evaluation: dict[str, Any] = {ENV_RUNNER_RESULTS: {}}

        with ExitStack() as until_built, learner_errors():
            self._envs = until_built.enter_context(EnvBatch(self.task.env_maker("train", self.spec)))
            self._episodes = len(self._envs.epoch_keys(np.random.default_rng(0), self.recipe.env.episodes_per_epoch))
            given, self.config = self.config, config.for_learners(self.task, self.spec, self._envs.env)
            super().setup(self.config)
            until_built.callback(self.learner_group.shutdown)
            if not config.fits_later:
                self.fit_statistics()
            until_built.pop_all()
        self.config = given  # Tune logs it with every result, so it must not hold the data set.

    def get_ready(self) -> None:
        """Cache the features that a whole run will read, and fit its statistics."""
        if self.task.env_id == self.task.DEFAULT_ENV and not self.finished:
            self.cache_features(["validation", *["train"] * self._sees_every_study()])
        self.fit_statistics()

    def fit_statistics(self) -> None:
        """Unless a checkpoint has brought them."""
        if not self.has_statistics:
            self.learner_group.each(lambda learner: learner.fit_statistics())
            self.has_statistics = True

    def cache_features(self, splits: list[str]) -> list[str]:
        return self.learner_group.each(lambda learner: learner.cache_features(splits))[0]

    @property
    def finished(self) -> bool:
        return self.progress.stage == len(self.recipe.STAGES)

    @property
    def stage(self) -> str:
        """The stage of the next update."""
        return self.recipe.STAGES[min(self.progress.stage, len(self.recipe.STAGES) - 1)]

    @property
    def trained_stage(self) -> str:
        """The stage of the last update."""
        return self.progress.history[-1]["stage"] if self.progress.history and not self.progress.batch else self.stage

    def epoch_batches(self) -> list[list[Key]]:
        """A pass over the data or, with `updates_per_epoch`, the next part of one."""
        if self._order[0] != (epoch := (self.progress.stage, self.progress.epoch)):
            whole, updates = self._updates_in_a_pass(self.stage), self.updates_per_epoch(self.stage)
            number, start = divmod(self.progress.epoch * updates, whole)
            batches = self._pass(number) + (self._pass(number + 1) if start + updates > whole else [])
            self._order = epoch, batches[start : start + updates]
        return self._order[1]

    def updates_per_epoch(self, stage: str) -> int:
        whole = self._updates_in_a_pass(stage)
        return min(whole, self.recipe.stage(stage).updates_per_epoch or whole)

    def _pass(self, number: int) -> list[list[Key]]:
        random = np.random.default_rng([self.recipe.seed, self.progress.stage, number, *b"order"])
        keys = self._envs.epoch_keys(random, self.recipe.env.episodes_per_epoch)
        return in_batches(keys, self.task.episodes(self.recipe.stage(self.stage).batch_size))

    def _updates_in_a_pass(self, stage: str) -> int:
        return math.ceil(self._episodes / self.task.episodes(self.recipe.stage(stage).batch_size))

    def _sees_every_study(self) -> bool:
        updates = {
            stage: self.recipe.stage(stage).epochs * self.updates_per_epoch(stage) for stage in self.recipe.STAGES
        }
        return any(count >= self._updates_in_a_pass(stage) for stage, count in updates.items())

    def step(self) -> dict[str, Any]:
        if self.finished:
            warn(f"Nothing was trained: the recipe's epochs are over. For more, raise {self.stage}.epochs.")
        else:
            if (self.progress.stage, self.progress.epoch, self.progress.batch) == (1, 0, 0):
                self._measure_before_rl()
            while self.progress.batch < len(self.epoch_batches()):
                self.training_step()
                self.after_update()
            self._end_epoch()
        return self._result()

    def training_step(self) -> None:
        self.fit_statistics()
        started, progress, batches = time.monotonic(), self.progress, self.epoch_batches()
        if self.finished or progress.batch == len(batches):
            raise UserError("The epoch has no more batches. Algorithm.train() validates it, and moves on to the next.")
        keys, total_updates = batches[progress.batch], self.recipe.stage(self.stage).epochs * len(batches)
        update = progress.epoch * len(batches) + progress.batch
        request = UpdateRequest(self.stage, update, total_updates, keys, [None] * len(keys), self.lifetime.env_steps)
        result = self.update_learners(request)
        progress.add_update(result, time.monotonic() - started)
        self._sampled.add(result.episodes)
        self.lifetime.add(result.episodes)

    def update_learners(self, request: UpdateRequest) -> UpdateResult:
        learners = len(self.learner_group)
        if size := self.recipe.stage(request.stage).micro_batch_size:
            request = request._replace(micro_batches=math.ceil(len(request.keys) / learners / self.task.episodes(size)))
        shards = [request.shard(rank, learners) for rank in range(learners)]
        return UpdateResult.combine(self.learner_group.map(lambda learner, shard: learner.update(shard), shards))

    def evaluate(self) -> dict[str, Any]:
        """The validation metrics of the weights as they are now, and their episodes' statistics in `env_runners`."""
        self._evaluate()
        return self._evaluation

    def predict_validation(self, with_callbacks: bool) -> tuple[list[Any], EpisodeStats]:
        self.fit_statistics()
        batches, learners, stage = self.validation_batches, len(self.learner_group), self.trained_stage
        shares = [batches[rank::learners] for rank in range(learners)]
        answers = self.learner_group.map(lambda learner, own: learner.validate(stage, own, with_callbacks), shares)
        stats = EpisodeStats()
        stats.add([episode for _, episodes in answers for episode in episodes])
        in_order = (answers[number % learners][0][number // learners] for number in range(len(batches)))
        return [prediction for batch in in_order for prediction in batch], stats

    def get_module(self, module_id: str = DEFAULT_MODULE_ID) -> Any:
        """The RLModule with the current weights: a local learner's own, or a copy of a remote one's."""
        if module_id != DEFAULT_MODULE_ID:
            raise UserError(f"There is no module '{module_id}'. All the agents are in one, '{DEFAULT_MODULE_ID}'.")
        if self.learner_group.is_local:
            return self.learner_group.local_learner.policy
        (_, options), state = self.learner_group.first(
            lambda learner: (learner.policy.get_ctor_args_and_kwargs(), learner.policy.get_state())
        )
        module = self.config.MODULE(**options)
        module.set_state(state)
        return module

    def cleanup(self) -> None:
        try:
            self.learner_group.shutdown()
        finally:
            self._envs.close()

    def _evaluate(self) -> tuple[list[Any], dict[str, float | None]]:
        self._fire("on_evaluate_start")
        predictions, stats = self.predict_validation(with_callbacks=True)
        scores, key = (
            self.task.summarise(predictions, self.spec, self.trained_stage),
            (EVALUATION_RESULTS, ENV_RUNNER_RESULTS),
        )
        self._gather_logged(lambda learner: learner.validation_callbacks.metrics, key)
        self._evaluation = {**scores, ENV_RUNNER_RESULTS: self.metrics.peek(key, default={}) | stats.metrics()}
        self._fire("on_evaluate_end", evaluation_metrics=self._evaluation)
        return predictions, scores

    def _measure_before_rl(self) -> None:
        progress, stage, (predictions, _) = (
            self.progress,
            self.trained_stage,
            self.predict_validation(with_callbacks=False),
        )
        fitted, epoch = self.task.fit_to_validation(predictions, self.spec, stage), len(progress.history)
        progress.before_rl = {
            "stage": stage,
            "epoch": epoch,
            "validation": self.task.summarise(predictions, self.spec, stage),
            "fitted": fitted,
        }
        self.weights_before_rl = self.current_weights()
        self.scores_before_rl = self.task.resampled(predictions, self.spec, fitted)

    def _end_epoch(self) -> None:
        started, progress, metric = time.monotonic(), self.progress, self.recipe.select_by
        stage, epoch = self.stage, progress.epoch
        self.learner_group.each(lambda learner: learner.after_epoch(stage, epoch))
        predictions, scores = self._evaluate()
        if scores[metric] is None:
            raise UserError(f"{metric} cannot choose a model: the validation split has too few findings to define it.")
        progress.seconds += time.monotonic() - started
        entry = progress.end_epoch(self.recipe, scores)
        if self.recipe.best_epoch([progress.best, entry] if progress.best else [entry]) is entry:
            self.best_weights = self.current_weights()
            fitted = self.task.fit_to_validation(predictions, self.spec, entry["stage"])
            progress.best = {**entry, "fitted": fitted}
            if self.scores_before_rl:
                progress.best["rl_gain"] = rl_gain(
                    self.scores_before_rl, self.task.resampled(predictions, self.spec, fitted)
                )

    def _result(self) -> dict[str, Any]:
        """Tune wants a number for its metric in every result, so one that is not defined yet is NaN."""
        entry, best = deepcopy(self.progress.history[-1]), self.progress.best or {"validation": {}}
        scores = {
            side: {name: math.nan if (score := own.get(name)) is None else score for name in entry["validation"]}
            for side, own in (("validation", entry["validation"]), ("best", best["validation"]))
        }
        self._gather_logged(lambda learner: learner.train_callbacks.metrics, ENV_RUNNER_RESULTS)
        self._gather_logged(lambda learner: learner.metrics, LEARNER_RESULTS)
        logged, sampled, self._sampled = self.metrics.compile(), self._sampled, EpisodeStats()
        evaluation = logged.get(EVALUATION_RESULTS, {}) | self._evaluation
        usual = rllib_results(logged, evaluation, sampled, self.lifetime, entry["train"]["loss"])
        return {**usual, **entry, **scores, "done": self.finished}

    def _gather_logged(self, logger_of: Callable[[Any], Any], key: str | tuple[str, ...]) -> None:
        if logged := list(filter(None, self.learner_group.each(lambda learner: logger_of(learner).reduce()))):
            self.metrics.aggregate(logged, key=key)

    def _fire(self, event: str, **arguments: Any) -> None:
        arguments |= {"algorithm": self, "metrics_logger": self.metrics}
        make_callback(event, self.callbacks, getattr(self.config, f"callbacks_{event}"), kwargs=arguments)
