"""What training and evaluation both need to know about a task. None of it needs Ray."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple, Self

import gymnasium
import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.backbones.sources import describe_backbone
from thoraxrl.agents.compute import Compute
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import Dataset, Study
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.contract import check_held_out, check_steady_rewards
from thoraxrl.envs.making import EnvMaker, Registrations, find_spec
from thoraxrl.errors import UserError
from thoraxrl.functions import PluginFunction, find_function
from thoraxrl.metrics.bootstrap import Estimates, System, overall, resample
from thoraxrl.metrics.plugged_in import load_metrics
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.tasks.observing import measure_extras

Metrics = dict[str, float | None]

EVALUATION_BATCH = 32
FIXED_SEEDS = {"train": 0, "validation": 1, "test": 2}


class Labelled(NamedTuple):
    observations: list[Observation]
    labels: np.ndarray
    """1 present, 0 absent, negative where unknown."""
    patients: list[str]
    rewards: np.ndarray | None = None
    """For a classifier, [studies, labels, 2]: what each call pays, on the scale of its Q-values."""


class Task[TaskRecipe: Recipe, Record](ABC):
    """A recipe with its data. A `Record` is what the model did with one study."""

    DEFAULT_ENV: ClassVar[str]
    ENV_ATTRIBUTE: ClassVar[str]
    """An environment that has it is one for this task."""

    _senders_studies: int | None = None

    def __init__(self, recipe: TaskRecipe, whole_as: str | None = None) -> None:
        """Data that names no splits is divided at random, unless all of it is to be the split `whole_as`."""
        self.recipe, self._whole_as = recipe, whole_as
        self.registrations = Registrations([recipe.env.id])

    @property
    def env_id(self) -> str:
        return self.recipe.env.id or self.DEFAULT_ENV

    @cached_property
    def pinned(self) -> dict[str, Any]:
        """The arguments that the environment's registration, or `env.options`, gives it."""
        for name in self.recipe.env.options.keys() & {"data", "split"}:
            raise UserError(f"env.options.{name} cannot be set: the run gives each environment its {name}.")
        return EnvMaker(self.env_id, {}, self.recipe.env.options).arguments

    @cached_property
    def dataset(self) -> Dataset | None:
        """None for an environment that takes no data."""
        maker = EnvMaker(self.env_id, {}, {})
        if not ("data" in maker.takes or (maker.hands_on and self.recipe.data.path)):
            return None
        if (data := self.recipe.data.path or self.pinned.get("data")) is None:
            raise UserError(f"Name a data set: the environment {self.env_id} needs one.")
        dataset = data if isinstance(data, Dataset) else read_dataset(data, self.recipe.data, self._whole_as)
        if self._senders_studies is not None and self._senders_studies != _studies_digest(dataset):
            raise UserError(f"{data} has changed since the run read it. Leave the data alone while a run uses it.")
        return dataset

    def __getstate__(self) -> dict[str, Any]:
        """Data from a store is read again where the task arrives, since each node has its own copy of the images."""
        state = dict(vars(self))
        if self.recipe.data.is_in_a_store and (dataset := state.pop("dataset", None)):
            state["_senders_studies"] = _studies_digest(dataset)
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # RLlib deep-copies the config that carries it.

    @cached_property
    def metrics(self) -> list[PluginFunction]:
        return load_metrics(self.recipe.metric_names, self.recipe.metric_options)

    def rows_of(self, records: Sequence[Any]) -> list[dict[str, Any]]:
        """What a metric may ask of each record's study."""
        known = {study.id: study for study in self.dataset.studies} if self.dataset and self.metrics else {}
        return [known[r.study].row() if r.study in known else {"study": r.study, "patient": r.patient} for r in records]

    def studies(self, split: str) -> list[Study]:
        """Those that the environment can show, without reading any."""
        if self.dataset is None:
            return []
        studies = [study for study in self.dataset.studies if study.split == split]
        need = definition(self.recipe.task).environment.needs(self.dataset)
        return [study for study in studies if getattr(study, need) is not None] or studies

    def env_maker(self, split: str, spec: Any = None) -> EnvMaker:
        """With a `spec`, the environment is asked to use that model's vocabulary or labels."""
        offered = {"image_size": self.recipe.images.size, **self._env_arguments(spec)}
        fixed = {"data": self.dataset, "split": split, **self._fixed_arguments(spec)}
        return EnvMaker(self.env_id, offered, self.recipe.env.options, fixed, self._wrap)

    @torch.no_grad()
    def checked_spec(self) -> Any:
        """Raises a UserError if the data or the environment cannot be trained on."""
        self.find_plugins()
        with self.env_maker("train")() as env:
            spec = self.model_spec(env)
            extras = measure_extras(env) if self.recipe.env.extras else {}
        spec = spec.model_copy(update={"extras": extras, "backbone_config": describe_backbone(spec.backbone)})
        with self.env_maker("validation", spec).for_scoring() as env:
            check_held_out(env)
            if self.recipe.select_by == "reward":
                check_steady_rewards(env)
        return spec

    def warnings(self, spec: Any) -> Iterator[str]:
        """Where the run is not quite what its settings say. They are stored with the model, so they name no study."""
        for name in sorted(self.pinned.keys() & self._env_arguments(None).keys()):
            yield f"The environment has its own `{name}`, which is used in place of the run's."
        for name in sorted(self.pinned.keys() & ({"split", "data"} if self.recipe.data.path else {"split"})):
            yield f"The environment is given the run's `{name}`, in place of the one that it was registered with."

    def evaluation_batches(self, envs: EnvBatch, split: str) -> list[list[Key]]:
        """The same for every run, whatever its seed."""
        random = np.random.default_rng(FIXED_SEEDS[split])
        return in_batches(envs.epoch_keys(random, self.recipe.env.validation_episodes, False), EVALUATION_BATCH)

    def survey_batches(self, envs: EnvBatch, random: np.random.Generator) -> list[list[Key]]:
        """The studies in a random order, for what is measured on the first so many."""
        return in_batches(envs.epoch_keys(random, self.recipe.env.episodes_per_epoch), EVALUATION_BATCH)

    @torch.no_grad()
    def run_policy(self, network: Any, envs: EnvBatch, batches: Any, compute: Compute, stage: str = "") -> list[Record]:
        """Run the network as it will be used: no dropout and no exploration."""
        network.eval()
        return list(chain.from_iterable(self._run_batch(network, envs, keys, compute, stage) for keys in batches))

    def episodes(self, studies: int) -> int:
        """How many hold so many studies."""
        return studies

    def fit_to_validation(self, records: Sequence[Record], spec: Any, stage: str) -> dict[str, Any]:
        """What is saved beside the best weights."""
        return {}

    def resampled(self, records: Sequence[Any], spec: Any, fitted: dict[str, Any]) -> Estimates:
        """The overall scores, on resamples of the patients that are the same for every model."""
        system = self.system(records, spec, fitted)
        return overall(resample([record.patient for record in records], {"model": system})["model"])

    def model_after(self, stage: str, spec: Any, weights: dict[str, Tensor]) -> tuple[Any, dict[str, Tensor]]:
        """The part of the network that makes a model after that stage."""
        return spec, weights

    def find_plugins(self) -> None:
        """Import all that the recipe names, or raise a UserError. No data is read."""
        find_spec(self.env_id)
        for name in self.recipe.metric_names:
            find_function("metrics", name)

    @abstractmethod
    def model_spec(self, env: gymnasium.Env) -> Any: ...

    @abstractmethod
    def labelled(self, envs: EnvBatch, keys: Sequence[Key], spec: Any) -> Iterator[Labelled]:
        """The studies of these episodes, with the labels that a probe is fitted to."""

    @abstractmethod
    def system(self, records: Sequence[Record], spec: Any, fitted: dict[str, Any]) -> System:
        """The scores, for any weighting of the studies."""

    @abstractmethod
    def summarise(self, records: Sequence[Record], spec: Any, stage: str) -> Metrics: ...

    def _wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        return env

    @abstractmethod
    def _env_arguments(self, spec: Any) -> dict[str, Any]: ...

    def _fixed_arguments(self, spec: Any) -> dict[str, Any]:
        return {}

    @abstractmethod
    def _run_batch(
        self, network: Any, envs: EnvBatch, keys: Sequence[Key], compute: Compute, stage: str
    ) -> list[Record]:
        """Only the network runs under autocast. Environments and rewards run as they do in training."""


def _studies_digest(dataset: Dataset) -> int:
    return zlib.crc32(repr([(study.id, study.split) for study in dataset.studies]).encode())


def in_batches(keys: list[Key], size: int) -> list[list[Key]]:
    return [keys[start : start + size] for start in range(0, len(keys), size)]


def task_of(recipe: Recipe, whole_as: str | None = None) -> Task[Any, Any]:
    return definition(recipe.task).task(recipe, whole_as)
