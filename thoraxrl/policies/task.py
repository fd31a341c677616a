"""What training and evaluation both need to know about a task. None of it needs Ray."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium
import numpy as np
import torch

from thoraxrl.agents.compute import Compute
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import Dataset
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.making import EnvMaker
from thoraxrl.errors import UserError
from thoraxrl.policies.recipe import Recipe

TaskRecipe = TypeVar("TaskRecipe", bound=Recipe)
Record = TypeVar("Record")
Metrics = dict[str, float | None]
Labelled = tuple[list[Observation], np.ndarray]

ASSESSMENT_BATCH = 32
FIXED_SEEDS = {"train": 0, "validation": 1, "test": 2}


class Task(ABC, Generic[TaskRecipe, Record]):
    """A recipe with its data. A `Record` is what the model did with one study."""

    DEFAULT_ENV: ClassVar[str]

    def __init__(self, recipe: TaskRecipe) -> None:
        self.recipe = recipe

    @property
    def env_id(self) -> str:
        return self.recipe.env.id or self.DEFAULT_ENV

    @cached_property
    def dataset(self) -> Dataset | None:
        """None for an environment that takes no data."""
        if "data" not in EnvMaker(self.env_id, {}, {}).takes:
            return None
        if self.recipe.data.path is None:
            raise UserError(f"Name a data set: the environment {self.env_id} needs one.")
        return read_dataset(self.recipe.data.path, self.recipe.data)

    def env_maker(self, split: str, blueprint: Any = None, **changed: Any) -> EnvMaker:
        """With a `blueprint`, the environment is asked to use that model's vocabulary or labels."""
        offered = {"data": self.dataset, "split": split, "image_size": self.recipe.images.size}
        return EnvMaker(self.env_id, offered | self._env_arguments(split, blueprint) | changed, self.recipe.env.options)

    def assessment_batches(self, envs: EnvBatch, split: str) -> list[list[Key]]:
        """The same for every run, whatever its seed."""
        random = np.random.default_rng(FIXED_SEEDS[split])
        return in_batches(envs.epoch_keys(random, self.recipe.env.validation_episodes, False), ASSESSMENT_BATCH)

    @torch.no_grad()
    def assess(self, network: Any, envs: EnvBatch, batches: Any, compute: Compute, stage: str = "") -> list[Record]:
        """Run the network as it will be used: no dropout and no exploration."""
        network.eval()
        with compute.autocast():
            return list(chain.from_iterable(self._assess(network, envs, keys, compute, stage) for keys in batches))

    def episodes_per_update(self, stage: str) -> int:
        return self.recipe.stage(stage).batch_size

    def gives_a_model(self, stage: str) -> bool:
        return True

    def fit_to_validation(self, records: Sequence[Record]) -> dict[str, Any]:
        """What is saved beside the best weights."""
        return {}

    @abstractmethod
    def find_plugins(self) -> None:
        """Import all that the recipe names, or raise a UserError. No data is read."""

    @abstractmethod
    def blueprint(self, env: gymnasium.Env) -> Any: ...

    @abstractmethod
    def labelled(self, envs: EnvBatch, keys: Sequence[Key], blueprint: Any) -> Iterator[Labelled]:
        """The studies of these episodes, with their labels: 1 present, 0 absent, negative where unknown."""

    @abstractmethod
    def summarise(self, records: Sequence[Record]) -> Metrics: ...

    @abstractmethod
    def _env_arguments(self, split: str, blueprint: Any) -> dict[str, Any]: ...

    @abstractmethod
    def _assess(
        self, network: Any, envs: EnvBatch, keys: Sequence[Key], compute: Compute, stage: str
    ) -> list[Record]: ...


def in_batches(keys: list[Key], size: int) -> list[list[Key]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]
