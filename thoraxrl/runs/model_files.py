"""The `model/` folder: weights and a description, enough to predict on another machine, offline."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from thoraxrl import __version__
from thoraxrl.agents.settings import Blueprint, ClassifierBlueprint, WriterBlueprint
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, atomically, write_text
from thoraxrl.metrics.calibration import Calibration
from thoraxrl.policies.checkpoint import save_tensors
from thoraxrl.policies.tasks import TASKS

FORMAT_VERSION = 1
WEIGHTS, DESCRIPTION = "model.safetensors", "model.json"
BLUEPRINTS: dict[str, type[Blueprint]] = {"report": WriterBlueprint, "classify": ClassifierBlueprint}
SECTIONS = {"preprocessing": ("images", "text"), "architecture": ("backbone", "writer", "classifier")}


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


def load_model(run: PathLike) -> StoredModel:
    folder = find_model(run)
    try:
        values = json.loads((folder / DESCRIPTION).read_bytes())
        if values["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by {values['written_by']}. Upgrade thoraxrl to read it.")
        task, kind = values["task"], BLUEPRINTS[values["task"]]
        flat = values | values["preprocessing"] | values["architecture"]
        blueprint = kind.parse({key: flat[key] for key in kind.model_fields})
        fitted = {key: values[key] for key in ("head", "slope", "offsets", "thresholds") if task == "classify"}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{folder / DESCRIPTION} is damaged: {error!r}.") from None
    network = TASKS[task].build_network(blueprint, load_pretrained=False)
    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise UserError(f"{folder / WEIGHTS} cannot be loaded: {str(error)[:300]}") from None
    return StoredModel(task, network.eval(), fitted)
