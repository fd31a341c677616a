"""The `model/` folder: weights and a description, enough to predict on another machine, offline."""

import json
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from thoraxrl import __version__
from thoraxrl.agents.classifier import Classifier
from thoraxrl.agents.settings import Blueprint, ClassifierBlueprint, WriterBlueprint
from thoraxrl.agents.writer import build_writer
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, atomically, write_text
from thoraxrl.metrics.calibration import Calibration
from thoraxrl.policies.checkpoint import save_tensors

FORMAT_VERSION = 2
WEIGHTS, DESCRIPTION = "model.safetensors", "model.json"
BLUEPRINTS: dict[str, type[Blueprint]] = {"report": WriterBlueprint, "classify": ClassifierBlueprint}
NETWORKS: dict[str, Callable[..., Any]] = {"report": build_writer, "classify": Classifier}
SECTIONS = {"preprocessing": ("images", "text"), "architecture": ("backbone", "writer", "classifier", "guide")}


@dataclass(frozen=True)
class StoredModel:
    task: str
    network: Any
    fitted: dict[str, Any]

    @property
    def head(self) -> str:
        """Which of a classifier's outputs it predicts from."""
        return self.fitted["head"]

    @property
    def calibration(self) -> Calibration:
        return Calibration.parse({key: self.fitted[key] for key in Calibration.model_fields})


def save_model(
    folder: Path, task: str, blueprint: Blueprint, weights: dict[str, Tensor], best: Mapping[str, Any]
) -> None:
    """The two files belong together, so the folder is replaced whole."""
    values = blueprint.model_dump(mode="json", exclude={"backbone": {"weights"}})
    sections = {name: {key: values.pop(key) for key in keys if key in values} for name, keys in SECTIONS.items()}
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": f"thoraxrl {__version__}",
        "task": task,
        "chosen": {key: best[key] for key in ("stage", "epoch", "validation")},
        **sections,
        **values,
        **best["fitted"],
    }
    replaced = folder.with_name(f".partial-replaced-{folder.name}")
    with atomically(folder) as partial:
        partial.mkdir()
        save_tensors(weights, partial / WEIGHTS)
        write_text(partial / DESCRIPTION, json.dumps(description, indent=1, ensure_ascii=False))
        shutil.rmtree(replaced, ignore_errors=True)
        if folder.exists():
            folder.rename(replaced)
    shutil.rmtree(replaced, ignore_errors=True)


def find_model(run: PathLike) -> Path:
    """`run` is a run folder, or its `model/` wherever that was copied."""
    path = Path(run).expanduser()
    for folder in (path / "model", path):
        if (folder / DESCRIPTION).is_file():
            return folder
    raise UserError(f"{path} holds no trained model." if path.exists() else f"{path} does not exist.")


def read_description(run: PathLike) -> tuple[str, Any, dict[str, Any]]:
    """A stored model's task, its blueprint, and what was fitted to validation."""
    file = find_model(run) / DESCRIPTION
    try:
        values = json.loads(file.read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise UserError(f"{file} was written by {values['written_by']}. Upgrade thoraxrl to read it.")
        task, kind = values["task"], BLUEPRINTS[values["task"]]
        flat = values | values["preprocessing"] | values["architecture"]
        fitted = {key: values[key] for key in ("head", *Calibration.model_fields) if task == "classify"}
        return task, kind.model_validate({key: flat[key] for key in kind.model_fields if key in flat}), fitted
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{file} is damaged: {' '.join(repr(error).split())[:300]}") from None


def load_model(run: PathLike) -> StoredModel:
    task, blueprint, fitted = read_description(run)
    network, file = NETWORKS[task](blueprint, load_pretrained=False), find_model(run) / WEIGHTS
    try:
        network.load_state_dict(load_file(file))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(f"{file} cannot be loaded: {str(error)[:300]}") from None
    return StoredModel(task, network.eval(), fitted)
