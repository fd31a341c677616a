"""The classifier's Algorithm, with its Config and its Learner."""

from typing import Any, ClassVar

import torch

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.classify.exploration import epsilon_at
from thoraxrl.policies.classify.module import ClassifierModule
from thoraxrl.policies.classify.priors import PriorPretraining
from thoraxrl.policies.classify.replay import ReplayBuffer
from thoraxrl.policies.classify.temporal_difference import TemporalDifference
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.learner import RolloutLearner
from thoraxrl.policies.update import UpdateRequest, UpdateResult
from thoraxrl.recipes.classify import ClassifyRecipe
from thoraxrl.storage.checkpoint import Checkpoint
from thoraxrl.tasks.observing import cache_frozen_copy


class ClassifierLearner(RolloutLearner):
    RULES: ClassVar = {"priors": PriorPretraining, "td": TemporalDifference}

    def after_epoch(self, stage: str, epoch: int) -> None:
        """The probe learns from rewards, so it belongs to the RL stage."""
        if stage != "td" or (probe := self.network.probe) is None:
            return
        if self.recipe.backbone.moves_under_a_probe:
            super().after_epoch(stage, epoch)
        elif epoch == 0 or not probe.studies_seen.any():
            self.fit_probe()

    def reopen_envs(self) -> None:
        super().reopen_envs()
        if self.network.backbone.frozen_copy is not None and self.envs.has_data_set:
            cache_frozen_copy(self.network.backbone, self.compute)


class ClassifierConfig(RecipeConfig):
    MODULE, LEARNER = ClassifierModule, ClassifierLearner

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or ClassifierAlgorithm)

    def discount_settings(self) -> dict[str, Any]:
        return {} if self.gamma is None else {"td.discount": self.gamma}


class ClassifierAlgorithm(RecipeAlgorithm):
    """The priors' stage, then DQN. Replay stays on the driver, so that it outlives any learner."""

    recipe: ClassifyRecipe

    @classmethod
    def get_default_config(cls) -> ClassifierConfig:
        return ClassifierConfig(cls)

    def setup(self, config: Any) -> None:
        self.replay = ReplayBuffer(config.parsed_recipe().td.replay_capacity)
        super().setup(config)

    def update_learners(self, request: UpdateRequest) -> UpdateResult:
        if request.stage != "td":
            return super().update_learners(request)
        td, random = self.recipe.td, request.generator(self.recipe.seed, "replay")
        # Rounded at random, so that the ratio also holds for small batches.
        past = self.replay.sample(int(td.replay_ratio * len(request.keys) + random.random()), random)
        keys, replayed = [*request.keys, *(episode.key for episode in past)], [*request.replayed, *past]
        result = super().update_learners(request._replace(keys=keys, replayed=replayed))
        order = {key.seed: place for place, key in enumerate(keys)}
        self.replay.extend(sorted(result.experiences, key=lambda episode: order[episode.key.seed]))
        result.sums["epsilon"] = epsilon_at(request.progress, td.epsilon_min, td.epsilon_start) * result.count
        return result

    def driver_state(self) -> Checkpoint:
        state = super().driver_state()
        state.values["replay"], arrays = self.replay.state()
        state.tensors["replay"] = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return state

    def restore_driver_state(self, state: Checkpoint) -> None:
        super().restore_driver_state(state)
        arrays = {name: tensor.numpy() for name, tensor in state.tensors["replay"].items()}
        self.replay.restore(state.values["replay"], arrays)
