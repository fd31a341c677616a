"""The classifier's Algorithm."""

from typing import Any

import torch

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.checkpoint import Snapshot
from thoraxrl.policies.classify.exploration import epsilon_at
from thoraxrl.policies.classify.learner import ClassifierLearner, ClassifierModule
from thoraxrl.policies.classify.replay import ReplayBuffer
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.learner import Result, Work
from thoraxrl.policies.recipe import ClassifyRecipe


class ClassifierConfig(RecipeConfig):
    TASK, MODULE, LEARNER = "classify", ClassifierModule, ClassifierLearner


class ClassifierAlgorithm(RecipeAlgorithm):
    """The priors' stage, then DQN. Replay stays on the driver, so that it outlives any learner."""

    recipe: ClassifyRecipe

    @classmethod
    def get_default_config(cls) -> ClassifierConfig:
        return ClassifierConfig(cls)

    def setup(self, config: Any) -> None:
        super().setup(config)
        self.replay = ReplayBuffer(self.recipe.td.replay_capacity)

    def learn(self, work: Work) -> Result:
        if work.stage != "td":
            return super().learn(work)
        td, random = self.recipe.td, work.generator(self.recipe.seed, "replay")
        # Rounded at random, so that the ratio also holds for small batches.
        past = self.replay.sample(int(td.replay_ratio * len(work.keys) + random.random()), random)
        keys, replayed = [*work.keys, *(episode.key for episode in past)], [*work.replayed, *past]
        result = super().learn(work._replace(keys=keys, replayed=replayed))
        order = {key.seed: place for place, key in enumerate(keys)}
        self.replay.extend(sorted(result.experiences, key=lambda episode: order[episode.key.seed]))
        result.sums["epsilon"] = epsilon_at(work.update / work.updates, td.epsilon_min) * result.count
        return result

    def snapshot(self) -> Snapshot:
        snapshot = super().snapshot()
        snapshot.values["replay"], arrays = self.replay.state()
        snapshot.tensors["replay"] = {name: torch.from_numpy(array) for name, array in arrays.items()}
        return snapshot

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        super().restore_snapshot(snapshot)
        arrays = {name: tensor.numpy() for name, tensor in snapshot.tensors["replay"].items()}
        self.replay.restore(snapshot.values["replay"], arrays)
