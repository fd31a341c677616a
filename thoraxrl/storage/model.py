"""The `model/` folder: weights and a description, enough to predict on another machine, offline."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from thoraxrl import __version__
from thoraxrl.agents.blank_weights import weights_to_be_loaded
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.data.settings import ViewChoice
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, atomically, checksum, write_text
from thoraxrl.metrics.calibration import Calibration
from thoraxrl.registry import definition
from thoraxrl.settings import Settings
from thoraxrl.storage.checkpoint import save_tensors
from thoraxrl.storage.migrations import with_finding_values
from thoraxrl.storage.run_folder import MODEL_FILES, RunFolder, where_to_look
from thoraxrl.storage.yaml_files import keep_token_row
from thoraxrl.stores.mirror import fetched
from thoraxrl.stores.places import parse_place

FORMAT_VERSION = 6
WEIGHTS, DESCRIPTION, FINGERPRINTS = "model.safetensors", "model.json", "fingerprints.safetensors"
SECTIONS = {"preprocessing": ("images", "text"), "architecture": ("backbone", "writer", "classifier", "guide")}
LARGEST_WEIGHT = 1e15

SeenImages = dict[str, np.ndarray]
"""For `train` and `validation`: the fingerprints of the images that a model, or one that it started from, was shown."""


class TrainedOn(Settings):
    """What prediction must know of the training."""

    views: ViewChoice = "all"
    chest_radiographs: bool = True
    labeller: str = "rules"
    warnings: list[str] = Field([])


@dataclass(frozen=True)
class StoredModel:
    task: str
    network: Any
    fitted: dict[str, Any]
    trained_on: TrainedOn

    @property
    def head(self) -> str:
        """Which of a classifier's outputs it predicts from."""
        return self.fitted["head"]

    @property
    def calibration(self) -> Calibration:
        return Calibration.of(self.fitted)


def save_model(
    folder: Path,
    task: str,
    spec: ModelSpec,
    weights: dict[str, Tensor],
    best: Mapping[str, Any],
    trained_on: TrainedOn,
    seen: SeenImages,
) -> None:
    """The files belong together, so the folder is replaced whole."""
    values = spec.model_dump(mode="json", exclude={"backbone": {"weights"}})
    sections = {name: {key: values.pop(key) for key in keys if key in values} for name, keys in SECTIONS.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"thoraxrl {__version__}",
        "task": task,
        "chosen": {key: best[key] for key in ("stage", "epoch", "validation")},
        "rl_gain": best.get("rl_gain"),
        "trained_on": trained_on.model_dump(),
        **sections,
        **values,
        **{key: value for key, value in best["fitted"].items() if key != "warnings"},
    }
    replaced = folder.with_name(f".partial-replaced-{folder.name}")
    with atomically(folder) as partial:
        partial.mkdir()
        save_tensors(weights, partial / WEIGHTS)
        save_tensors({split: torch.from_numpy(signs) for split, signs in seen.items()}, partial / FINGERPRINTS)
        description["sha256"] = {name: checksum(partial / name) for name in (WEIGHTS, FINGERPRINTS)}
        write_text(partial / DESCRIPTION, json.dumps(description, indent=1, ensure_ascii=False))
        shutil.rmtree(replaced, ignore_errors=True)
        if folder.exists():
            folder.rename(replaced)
    shutil.rmtree(replaced, ignore_errors=True)


def has_model(run: PathLike) -> bool:
    path = fetched(run, MODEL_FILES)
    return any((path / folder / DESCRIPTION).is_file() for folder in ("model", ""))


def find_model(run: PathLike) -> Path:
    """`run` is a run folder, or its `model/` wherever that was copied."""
    path = fetched(run, MODEL_FILES)
    for folder in (path / "model", path):
        if (folder / DESCRIPTION).is_file():
            return folder
    cause = "holds no trained model" if path.exists() else "does not exist"
    raise UserError(f"{parse_place(run)} {cause}.{where_to_look(path.absolute())}")


def read_description(run: PathLike) -> tuple[str, Any, dict[str, Any]]:
    """A stored model's task, its spec, and what was fitted to validation."""
    with _description(run) as values:
        task, kind = values["task"], definition(values["task"]).model_spec
        flat = values | values["preprocessing"] | values["architecture"]
        if values["format_version"] < 5:
            keep_token_row(flat["backbone"])
            keep_token_row((flat.get("guide") or {}).get("backbone"))
        fitted = {key: values[key] for key in kind.FITTED}
        return task, kind.model_validate({key: flat[key] for key in kind.model_fields if key in flat}), fitted


def read_trained_on(run: PathLike) -> TrainedOn:
    """Before format version 3, only the run's config.yaml says what a model was trained on."""
    with _description(run) as values:
        if "trained_on" in values:
            return TrainedOn.model_validate(values["trained_on"])
    if not (folder := RunFolder.of_model(run)).config.exists():
        return TrainedOn()
    recipe = folder.read_recipe()
    return TrainedOn(views=recipe.data.views, chest_radiographs=recipe.data.path is not None, labeller=recipe.labeller)


def read_rl_gain(run: PathLike) -> dict[str, Any] | None:
    """On validation. None for a model from before the RL stage, or from before format version 4."""
    with _description(run) as values:
        return values.get("rl_gain")


def read_seen_images(run: PathLike) -> SeenImages | None:
    """None where they were never stored, or have been deleted."""
    if not (find_model(run) / FINGERPRINTS).exists():
        return None
    return {split: signs.numpy() for split, signs in _read_tensors(run, FINGERPRINTS).items()}


def load_model(run: PathLike) -> StoredModel:
    trained_on, run = read_trained_on(run), find_model(run)
    task, spec, fitted = read_description(run)
    with weights_to_be_loaded():
        network = definition(task).network(spec, load_pretrained=False)
    weights = _read_tensors(run, WEIGHTS)
    with _description(run) as values:
        if values["format_version"] < 4:
            with_finding_values(weights, threshold=values.get("decoding", {}).get("finding_threshold"))
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(f"{find_model(run) / WEIGHTS} cannot be loaded: {str(error)[:300]}") from None
    return StoredModel(task, network.eval(), fitted, trained_on)


@contextmanager
def _description(run: PathLike) -> Iterator[dict[str, Any]]:
    file = find_model(run) / DESCRIPTION
    try:
        values = json.loads(file.read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise UserError(f"{file} was written by {values['written_by']}. Upgrade thoraxrl to read it.")
        yield values
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged: {' '.join(repr(error).split())[:300]}") from None


def _read_tensors(run: PathLike, name: str) -> dict[str, Tensor]:
    file = find_model(run) / name
    with _description(run) as values:
        wanted = values["sha256"][name] if values["format_version"] >= 3 else None
    try:
        if wanted and checksum(file) != wanted:
            raise UserError(f"{file} is damaged: it does not match its checksum in {DESCRIPTION}.")
        tensors = load_file(file)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{file} cannot be loaded: {str(error)[:300]}") from None
    # With no checksum, only damage that gives an impossible weight shows.
    if not wanted and not all((tensor.abs() < LARGEST_WEIGHT).all() for tensor in tensors.values()):
        raise UserError(f"{file} is damaged: it holds weights that no training could give.")
    return tensors
