"""`thoraxrl evaluate`."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from thoraxrl.data.settings import Protocol
from thoraxrl.files import PathLike, write_text
from thoraxrl.progress import warn
from thoraxrl.runs.config import Overrides
from thoraxrl.runs.evaluation.labels import LabelEvaluation
from thoraxrl.runs.evaluation.reading import Reading, read_split
from thoraxrl.runs.evaluation.reports import ReportEvaluation
from thoraxrl.runs.page.writing import PAGE, write_run_page


def evaluate(
    run: PathLike,
    data: PathLike | None = None,
    *,
    split: str = "test",
    protocol: Protocol | None = None,
    set: Overrides | None = None,
    meteor_1_5: bool = True,
) -> dict[str, Any]:
    """Score a run's model beside its controls. Predictions and a page go under `run/evaluation`."""
    reading = read_split(run, data, split, protocol, set)
    evaluation = evaluation_of(reading)
    output = _output_folder(reading)
    result = {
        "task": reading.task.recipe.task,
        "data": reading.data,
        "set": json.loads(json.dumps(reading.changes, default=str)),
        "split": split,
        "studies": len(reading.records),
        "patients": len({*reading.patients}),
        **evaluation.summary(meteor_1_5),
        "warnings": reading.warnings,
        "folder": str(output),
    }
    try:
        output.mkdir(parents=True, exist_ok=True)
        evaluation.write_tables(output)
        write_text(output / "scores.json", json.dumps(result, indent=1))
        write_run_page(reading.folder, result, **evaluation.page_parts(), into=output)
        if reading.own_data and not reading.changes:
            write_text(reading.folder.path / PAGE, (output / PAGE).read_text("utf-8"))
    except OSError as error:
        result["folder"] = None
        reading.warnings.append(f"The results could not be saved in {output}: {error.strerror or error}.")
    warn(*reading.warnings)
    return result


def evaluation_of(reading: Reading) -> ReportEvaluation | LabelEvaluation:
    return (ReportEvaluation if reading.task.recipe.task == "report" else LabelEvaluation)(reading)


def _output_folder(reading: Reading) -> Path:
    """Evaluations with other data or other settings do not replace one another."""
    parts = [reading.split]
    if reading.protocol and reading.protocol != reading.model.network.blueprint.text.protocol:
        parts.append(reading.protocol)
    if not reading.own_data:
        parts += re.findall(r"\w{1,20}", Path(reading.data or "").stem)[:3]
    if reading.changes or not reading.own_data:
        scored = [reading.data, sorted(reading.changes.items()), [record.study for record in reading.records]]
        parts.append(hashlib.sha256(repr(scored).encode()).hexdigest()[:6])
    return reading.folder.evaluation / "-".join(parts)
