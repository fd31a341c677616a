"""`thoraxrl evaluate`."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from thoraxrl.data.settings import Protocol
from thoraxrl.evaluation.split import SplitPredictions, before_rl, predict_split
from thoraxrl.files import PathLike, write_text
from thoraxrl.html.pages import PAGE, write_run_page
from thoraxrl.metrics.bootstrap import resample
from thoraxrl.metrics.rl_gain import rl_gain
from thoraxrl.progress import warn
from thoraxrl.runs.config import Overrides
from thoraxrl.storage.output_folder import OutputFolder
from thoraxrl.stores.store import StoreRefusal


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
    scored = predict_split(run, data, split, protocol, set)
    evaluation = scored.evaluation()
    saved = scored.folder.inside(OutputFolder, _output_folder(scored))
    output = saved.path
    result = {
        "task": scored.task.recipe.task,
        "data": scored.data,
        "set": json.loads(json.dumps(scored.changes, default=str)),
        "split": split,
        "studies": len(scored.records),
        "patients": len({*scored.patients}),
        **evaluation.summary(meteor_1_5),
        "rl_gain": _rl_gain(scored, evaluation),
        "warnings": scored.warnings,
        "folder": str(saved),
    }
    try:
        output.mkdir(parents=True, exist_ok=True)
        evaluation.write_tables(output)
        write_text(output / "scores.json", json.dumps(result, indent=1))
        write_run_page(scored.folder, result, **evaluation.page_parts(), into=output)
        saved.send(*(file.name for file in output.iterdir()))
        if scored.own_data and not scored.changes:
            write_text(scored.folder.path / PAGE, (output / PAGE).read_text("utf-8"))
            scored.folder.send(PAGE)
    except (OSError, StoreRefusal) as error:
        result["folder"] = None
        cause = getattr(error, "strerror", None) or error
        scored.warnings.append(f"The results could not be saved in {saved}: {cause}.")
    warn(*scored.warnings)
    return result


def _rl_gain(scored: SplitPredictions, evaluation: Any) -> dict[str, Any] | None:
    if (earlier := before_rl(scored)) is None:
        return None
    sides = (earlier.patients, earlier.evaluation().system), (scored.patients, evaluation.system)
    return rl_gain(*(resample(patients, {"model": system})["model"] for patients, system in sides))


def _output_folder(scored: SplitPredictions) -> str:
    """Evaluations with other data or other settings do not replace one another."""
    parts = [scored.split]
    if scored.protocol and scored.protocol != scored.model.network.spec.text.protocol:
        parts.append(scored.protocol)
    if not scored.own_data:
        parts += re.findall(r"\w{1,20}", Path(scored.data or "").stem)[:3]
    if scored.changes or not scored.own_data:
        identity = [scored.data, sorted(scored.changes.items()), [record.study for record in scored.records]]
        parts.append(hashlib.sha256(repr(identity).encode()).hexdigest()[:6])
    return f"{scored.folder.evaluation.name}/{'-'.join(parts)}"
