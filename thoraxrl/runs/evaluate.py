"""`thoraxrl evaluate`."""

import json
from typing import Any

from thoraxrl.agents.compute import Compute
from thoraxrl.data.settings import Protocol
from thoraxrl.data.studies import SPLITS, Dataset
from thoraxrl.errors import UserError, first_few, suggest
from thoraxrl.files import PathLike, write_text
from thoraxrl.policies.observing import open_envs
from thoraxrl.policies.tasks import task_of
from thoraxrl.progress import track
from thoraxrl.runs.config import Overrides, layered, parse_overrides
from thoraxrl.runs.evaluation.labels import evaluate_labels
from thoraxrl.runs.evaluation.reports import evaluate_reports
from thoraxrl.runs.folder import RunFolder
from thoraxrl.runs.model_files import load_model

CHANGEABLE = ("data.", "decoding.", "hardware.", "env.", "uncertain")


def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    *,
    split: str = "test",
    protocol: Protocol | None = None,
    set: Overrides | None = None,
) -> dict[str, Any]:
    """Score a run's model on one split, and write its predictions under `run/evaluation`."""
    if split not in SPLITS:
        raise UserError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
    folder, changes = RunFolder(run), parse_overrides(set)
    trained = folder.read_recipe()
    if protocol and trained.task != "report":
        raise UserError(f"{folder.path} is a classifier, and --protocol is about reports.")
    for key in changes:
        if not key.startswith(CHANGEABLE):
            raise UserError(f"'{key}' is fixed by training. These can change: {', '.join(CHANGEABLE)}")
    # The device that trained it need not be on this machine.
    recipe = layered(trained.task, trained.model_dump(), {"hardware.device": "auto"}, changes, _data_layer(data))
    task, model = task_of(recipe), load_model(folder.path)
    own_data = recipe.data.path == trained.data.path
    if task.dataset and split != "train":
        _require_held_out(task.dataset, split, folder, own_data)

    compute = Compute.choose(recipe.hardware.device, recipe.hardware.precision)
    network = model.network.to(compute.device)
    frozen = network.backbone if recipe.backbone.frozen else None
    envs = open_envs(task.env_maker(split, network.blueprint), compute, frozen)
    batches = task.assessment_batches(envs, split)
    records = task.assess(network, envs, track(batches, f"Reading the {split} split", len(batches)), compute)

    source = "" if own_data or not task.dataset else f"{task.dataset.source.parent.name}-"
    output = folder.evaluation / (f"{source}{split}" + ("-published" if protocol == "published" else ""))
    output.mkdir(parents=True, exist_ok=True)
    if recipe.task == "report":
        scores = evaluate_reports(task, records, protocol, output)  # type: ignore[arg-type]
    else:
        scores = evaluate_labels(model, records, output)
    result = {"task": recipe.task, "split": split, "studies": len(records), **scores}
    write_text(output / "scores.json", json.dumps(result, indent=1))
    return result


def _data_layer(data: PathLike | None) -> dict[str, str]:
    return {"data.path": str(data)} if data else {}


def _require_held_out(dataset: Dataset, split: str, folder: RunFolder, own_data: bool) -> None:
    """Splits that are drawn at random move when the data changes, and may then take in training studies."""
    earlier = {"validation": ("train",), "test": ("train", "validation")}[split]
    used = {(id, patient) for id, patient, was in folder.read_splits() if was in earlier}
    seen = [study.id for study in dataset.split(split) if (study.id, study.patient) in used]
    # Two unrelated tables may well both number their studies 1, 2, 3.
    if seen and (own_data or not all(id.isdigit() for id in seen)):
        raise UserError(
            f"{dataset.source}: its {split} split holds {len(seen)} studies that {folder.splits} lists under "
            f"{' or '.join(earlier)}: {first_few(seen)}. Scores on them would flatter the model."
        )
