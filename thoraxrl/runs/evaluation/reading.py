"""Running a stored model over one split."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from thoraxrl.agents.compute import Compute
from thoraxrl.data.images import decode_images
from thoraxrl.data.settings import Protocol
from thoraxrl.data.studies import SPLITS, Study
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.errors import UserError, suggest
from thoraxrl.files import PathLike
from thoraxrl.policies.model_files import StoredModel, load_model
from thoraxrl.policies.observing import open_envs
from thoraxrl.policies.recipe import Recipe
from thoraxrl.policies.task import Task
from thoraxrl.policies.tasks import task_of
from thoraxrl.progress import track
from thoraxrl.runs.config import Overrides, layered, parse_overrides, placement_flags
from thoraxrl.runs.evaluation.held_out import require_held_out
from thoraxrl.runs.folder import RunFolder

CHANGEABLE = ("data.", "decoding.", "hardware.", "env.", "uncertain", "labeller")
FOR_ANY_DATA = {"sections", "validation_fraction", "test_fraction", "split_seed", "limit"}


@dataclass
class Reading:
    """What a model answered for each study of a split."""

    folder: RunFolder
    task: Any
    trained_on: Task[Any, Any]
    """The task with the run's own data. It is `task` unless other data was named."""
    model: StoredModel
    split: str
    protocol: Protocol | None
    records: list[Any]
    device: torch.device

    @property
    def patients(self) -> list[str]:
        return [record.patient for record in self.records]

    @cached_property
    def studies(self) -> dict[str, Study]:
        return {study.id: study for study in self.task.dataset.studies} if self.task.dataset else {}

    def pixels(self, record: Any) -> torch.Tensor | None:
        """None where the environment has no data set."""
        if (study := self.studies.get(record.study)) is None:
            return None
        return torch.from_numpy(decode_images(study.images, self.task.recipe.images.size)).to(self.device)

    def control_source(self) -> Task[Any, Any]:
        """A constant answer is made from this data's training split or, if it has none, from the run's."""
        has_training = not self.task.dataset or any(study.split == "train" for study in self.task.dataset.studies)
        return self.task if has_training else self.trained_on

    def sampled_infos(self, split: str) -> list[dict[str, Any]]:
        """For an environment with no data set: what it says at the start of some episodes."""
        envs = EnvBatch(self.task.env_maker(split, self.model.network.blueprint))
        batches: list[list[Key]] = self.task.assessment_batches(envs, split)
        return [info for keys in batches for info in envs.reset(keys)[1]]


def open_run(
    run: PathLike, data: PathLike | None, split: str, changes: dict[str, Any]
) -> tuple[RunFolder, Task[Any, Any], Task[Any, Any], StoredModel]:
    """The run's folder, its task on the data to be scored, its task as it was trained, and its model."""
    if split not in SPLITS:
        raise UserError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    folder = RunFolder(run)
    trained = folder.read_recipe()
    for key in changes:
        if not key.startswith(CHANGEABLE):
            raise UserError(f"'{key}' is fixed by training. These can change: {', '.join(CHANGEABLE)}")
    # Neither the device that trained it nor its guide's run need be on this machine.
    values, here = trained.model_dump(exclude={"guide"}), {"hardware.device": "auto", **placement_flags(data)}
    as_trained = layered(trained.task, values, here)
    own_data = as_trained.data.path == trained.data.path or _same_studies(as_trained, folder)
    if not own_data:
        values["data"] = trained.data.model_dump(include=FOR_ANY_DATA)
    task = task_of(layered(trained.task, values, here, changes))
    if task.dataset and split != "train":
        require_held_out(task.dataset, split, folder)
    return folder, task, task if own_data else task_of(trained), load_model(folder.path)


def _same_studies(recipe: Recipe, folder: RunFolder) -> bool:
    """Whether the data is the run's own, moved. Only then do the run's column names and label choices apply."""
    try:
        dataset = task_of(recipe).dataset
    except UserError:
        return False
    return dataset is not None and [(s.id, s.patient, s.split) for s in dataset.studies] == folder.read_splits()


def read_split(
    run: PathLike, data: PathLike | None, split: str, protocol: Protocol | None, overrides: Overrides | None
) -> Reading:
    folder, task, trained_on, model = open_run(run, data, split, parse_overrides(overrides))
    recipe = task.recipe
    if protocol and recipe.task != "report":
        raise UserError(f"{folder.path} is a classifier, and --protocol is about reports.")
    compute = Compute.choose(recipe.hardware.device, recipe.hardware.precision)
    network = model.network.to(compute.device)
    frozen = network.backbone if recipe.backbone.frozen else None
    envs = open_envs(task.env_maker(split, network.blueprint), compute, frozen)
    batches = task.assessment_batches(envs, split)
    records = task.assess(network, envs, track(batches, f"Reading the {split} split", len(batches)), compute)
    return Reading(folder, task, trained_on, model, split, protocol, records, compute.device)
