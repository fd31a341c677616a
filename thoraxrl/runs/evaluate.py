"""`thoraxrl evaluate`."""

import hashlib
import json
from pathlib import Path
from typing import Any

from thoraxrl.data.settings import Protocol
from thoraxrl.files import PathLike, write_text
from thoraxrl.runs.config import Overrides, parse_overrides
from thoraxrl.runs.evaluation.labels import LabelEvaluation
from thoraxrl.runs.evaluation.reading import Reading, read_split
from thoraxrl.runs.evaluation.reports import ReportEvaluation
from thoraxrl.runs.page.writing import write_run_page


def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    *,
    split: str = "test",
    protocol: Protocol | None = None,
    set: Overrides | None = None,
    meteor_1_5: bool = True,
) -> dict[str, Any]:
    """Score a run's model beside its controls. Predictions go under `run/evaluation`, and the run page is renewed."""
    reading = read_split(run, data, split, protocol, set)
    evaluation = evaluation_of(reading)
    output = _output_folder(reading, parse_overrides(set))
    result = {
        "task": reading.task.recipe.task,
        "split": split,
        "studies": len(reading.records),
        "patients": len({*reading.patients}),
        **evaluation.summary(meteor_1_5),
        "folder": str(output),
    }
    output.mkdir(parents=True, exist_ok=True)
    evaluation.write_tables(output)
    write_text(output / "scores.json", json.dumps(result, indent=1))
    write_run_page(reading.folder, result, **evaluation.page_parts())
    return result


def evaluation_of(reading: Reading) -> ReportEvaluation | LabelEvaluation:
    return (ReportEvaluation if reading.task.recipe.task == "report" else LabelEvaluation)(reading)


def _output_folder(reading: Reading, changes: dict[str, Any]) -> Path:
    """Evaluations with other data or other settings do not replace one another."""
    recipe, parts = reading.task.recipe, [reading.split]
    if reading.protocol and reading.protocol != recipe.text.protocol:
        parts.append(reading.protocol)
    if changes or recipe.data.path != reading.folder.read_recipe().data.path:
        parts.append(hashlib.sha256(repr([recipe.data.path, sorted(changes.items())]).encode()).hexdigest()[:6])
    return reading.folder.evaluation / "-".join(parts)
