"""`thoraxrl compare`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thoraxrl.data.settings import Protocol
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike
from thoraxrl.metrics.bootstrap import Estimates, interval, resample, value
from thoraxrl.progress import warn
from thoraxrl.runs.evaluate import evaluation_of
from thoraxrl.runs.evaluation.reading import read_split
from thoraxrl.runs.evaluation.summary import overall, paired

NOT_OF_THE_METHOD = {"seed", "hardware", "checkpoints"}


def compare(
    runs: Sequence[PathLike], data: PathLike | None = None, *, split: str = "test", protocol: Protocol | None = None
) -> dict[str, Any]:
    """Score runs on the same studies. Those that differ only in their seed make one row; the first is the baseline."""
    if not runs:
        raise UserError("Name at least one run.")
    systems, groups, first = {}, dict[str, list[str]](), None
    for run in dict.fromkeys(map(str, runs)):
        reading = read_split(run, data, split, protocol, None)
        evaluation = evaluation_of(reading)
        subject = reading.task.recipe.task, [record.study for record in reading.records], evaluation.truth
        first = first or subject
        for ours, theirs, what in zip(subject, first, ("task", "studies", "references or labels"), strict=True):
            if ours != theirs:
                raise UserError(f"{run} and {runs[0]} differ in their {what}. --data and --protocol can align them.")
        systems[run] = evaluation.system
        warn(*(f"{run}: {warning}" for warning in reading.warnings))
        groups.setdefault(reading.trained.model_dump_json(exclude=NOT_OF_THE_METHOD), []).append(run)
    estimates = resample(reading.patients, systems)
    means = [_mean([estimates[run] for run in group]) for group in groups.values()]
    rows = [
        {
            "runs": group,
            "metrics": {name: value(each) for name, each in mean.items()},
            "spread": {name: _spread([estimates[run][name][0] for run in group]) for name in mean},
            "intervals": {name: interval(each) for name, each in mean.items()},
            "differences": paired(mean, means[0]) if mean is not means[0] else None,
        }
        for group, mean in zip(groups.values(), means, strict=True)
    ]
    return {"task": subject[0], "data": reading.data, "split": split, "studies": len(subject[1]), "rows": rows}


def _mean(seeds: Sequence[Estimates]) -> Estimates:
    return {name: np.mean([each[name] for each in seeds], axis=0) for name in overall(seeds[0])}


def _spread(scores: Sequence[float]) -> float | None:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 and not np.isnan(scores).any() else None
