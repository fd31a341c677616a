"""Running a stored model over one split."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch

from thoraxrl.agents.compute import Compute, explaining_memory
from thoraxrl.data.images import decode_images
from thoraxrl.data.settings import Protocol
from thoraxrl.data.studies import SPLITS, Study
from thoraxrl.envs.controls import OtherImages
from thoraxrl.errors import UserError, suggest
from thoraxrl.files import PathLike
from thoraxrl.metrics.bootstrap import shuffles
from thoraxrl.progress import track
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.runs.config import Overrides, layered, parse_overrides, placement_flags
from thoraxrl.storage.model import StoredModel, has_model, load_model, read_rl_gain, read_seen_images
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.tasks.held_out import keep_held_out
from thoraxrl.tasks.observing import open_envs
from thoraxrl.tasks.seen_images import with_copies
from thoraxrl.tasks.task import Task, task_of

CHANGEABLE = ("data.", "decoding.", "hardware.", "env.", "uncertain", "labeller", "metric")
FOR_ANY_DATA = {"sections", "views", "context", "validation_fraction", "test_fraction", "split_seed"}
DRAWING_SPLITS = {"data.validation_fraction", "data.test_fraction", "data.split_seed"}
IMAGES_COMPARED = 8


@dataclass
class EvaluationSetup:
    """A stored model, and the data that it is to be scored on."""

    folder: RunFolder
    trained: Recipe
    model: StoredModel
    task: Any
    own_data: bool
    changes: dict[str, Any]
    warnings: list[str]

    @property
    def data(self) -> str | None:
        """None where the environment has no data set."""
        return self.task.dataset and (self.task.recipe.data.path or str(self.task.dataset.source))


@dataclass
class SplitPredictions(EvaluationSetup):
    """What a model answered for each study of a split."""

    split: str
    protocol: Protocol | None
    records: list[Any]
    device: torch.device

    def evaluation(self) -> Any:
        return definition(self.model.task).evaluation(self)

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

    @cached_property
    def with_other_images(self) -> list[Any]:
        """Each study's record, where the model reads the rest of its observation and another patient's images."""
        shuffled = {record.study: record for record in _run_model(self.model, self.task, self.split, shuffled=True)[0]}
        # Where actions choose the next study, other images lead elsewhere. Such a study takes another's answer.
        others = (self.records[other] for other in shuffles(self.patients)[0])
        return [shuffled.get(record.study, other) for record, other in zip(self.records, others, strict=True)]

    @cached_property
    def control_source(self) -> tuple[Any, str]:
        """The task and the split that a constant answer is made from: training studies, wherever there are some."""
        if self.task.dataset is None or self.task.studies("train"):
            return self.task, "train"
        with suppress(UserError):
            if (trained_on := task_of(self.trained)).studies("train"):
                return trained_on, "train"
        self.warnings.append("There are no training studies at hand, so the constant answer is fitted to those scored.")
        return self.task, self.split


def open_run(run: PathLike, data: PathLike | None, split: str, changes: dict[str, Any]) -> EvaluationSetup:
    if split not in SPLITS:
        raise UserError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    folder, changes = RunFolder.to_read(run), dict(changes)
    trained, data = folder.read_recipe(), changes.pop("data.path", data)
    for key in changes:
        if not key.startswith(CHANGEABLE):
            raise UserError(f"'{key}' is fixed by training. These can change: {', '.join(CHANGEABLE)}")
    model = load_model(folder.path)
    # Neither the device that trained it nor its guide's run need be on this machine.
    values, here = trained.model_dump(exclude={"guide"}), {"hardware.device": "auto", **placement_flags(data)}
    as_trained = layered(trained.task, values, here)
    own_data = as_trained.data.path == trained.data.path or _is_moved(as_trained, folder)
    warnings = list(model.trained_on.warnings)
    if own_data:
        task = task_of(layered(trained.task, values, here, changes))
        if task.dataset and not any(key.startswith("data.") for key in changes) and not folder.lists(task.dataset):
            warnings.append("The data has changed since training. The run's own data settings were applied to it.")
    else:
        values["data"] = trained.data.model_dump(include=FOR_ANY_DATA)
        whole_as = split if DRAWING_SPLITS.isdisjoint(changes) else None
        task = _on_other_data(layered(trained.task, values, here, changes), whole_as, warnings)
    warnings += keep_held_out(task, split, folder, own_data)
    if task.dataset and (limit := task.recipe.data.limit) == len(task.studies(split)):
        warnings.append(f"data.limit is {limit}. To score the whole split, add --set data.limit=null.")
    if task.dataset and not own_data and split not in task.dataset.given_splits:
        warnings.append(f"The data names no {split} split, so one was drawn from its training patients.")
    return EvaluationSetup(folder, trained, model, task, own_data, changes, warnings)


def _is_moved(recipe: Recipe, folder: RunFolder) -> bool:
    """Whether it is the run's own data, moved. Only then do the run's columns, labels, limit and splits apply."""
    try:
        if (dataset := (task := task_of(recipe)).dataset) is None or not folder.lists(dataset):
            return False
        # Two tables of one length may well number their studies alike.
        some, seen = task.studies("train")[:IMAGES_COMPARED], read_seen_images(folder.path)
        return seen is None or bool(with_copies(some, recipe.images.size, seen["train"]))
    except UserError:
        return False


def _on_other_data(recipe: Recipe, whole_as: str | None, warnings: list[str]) -> Task[Any, Any]:
    if recipe.data.views in ("frontal", "lateral"):
        with_all = task_of(layered(recipe.task, recipe.model_dump(), {"data.views": "all"}), whole_as)
        if with_all.dataset and with_all.dataset.max_views == 1 and not any(s.view for s in with_all.dataset.studies):
            warnings.append(f"The data does not say which view each image is. They are taken as {recipe.data.views}.")
            return with_all
    return task_of(recipe, whole_as)


def predict_split(
    run: PathLike, data: PathLike | None, split: str, protocol: Protocol | None, overrides: Overrides | None
) -> SplitPredictions:
    setup = open_run(run, data, split, parse_overrides(overrides))
    if protocol and definition(setup.model.task).evaluation.PAPER_PROTOCOL is None:
        raise UserError(f"{setup.folder} is a classifier, and --protocol is about reports.")
    records, device = _run_model(setup.model, setup.task, split)
    return SplitPredictions(**vars(setup), split=split, protocol=protocol, records=records, device=device)


def before_rl(scored: SplitPredictions) -> SplitPredictions | None:
    """The answers of the model that the RL stage started from. None unless the run's model comes from that stage."""
    if read_rl_gain(scored.folder.path) is None or not has_model(scored.folder.before_rl):
        return None
    model = load_model(scored.folder.before_rl)
    return replace(scored, model=model, records=_run_model(model, scored.task, scored.split)[0], warnings=[])


def _run_model(
    model: StoredModel, task: Task[Any, Any], split: str, shuffled: bool = False
) -> tuple[list[Any], torch.device]:
    compute = Compute.choose(task.recipe.hardware.device, task.recipe.hardware.precision)
    network, make = model.network, task.env_maker(split, model.network.spec).for_scoring
    frozen = network.backbone if task.recipe.backbone.frozen else None
    with (
        explaining_memory("Add --set hardware.device=cpu."),
        make() if shuffled else nullcontext() as donor,
        open_envs(make if donor is None else lambda: OtherImages(make(), donor), compute, frozen) as envs,
    ):
        network.to(compute.device)
        batches = task.evaluation_batches(envs, split)
        shown = track(batches, f"Reading the {split} split", len(batches))
        return task.run_policy(network, envs, shown, compute), compute.device
