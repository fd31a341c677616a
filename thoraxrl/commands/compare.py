"""`thoraxrl compare`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thoraxrl.data.settings import Protocol
from thoraxrl.errors import UserError
from thoraxrl.evaluation.split import predict_split
from thoraxrl.files import PathLike
from thoraxrl.metrics.bootstrap import Estimates, interval, overall, paired, resample, value
from thoraxrl.progress import warn

NOT_OF_THE_METHOD = {"seed", "hardware", "checkpoints"}


def compare(
    runs: Sequence[PathLike], data: PathLike | None = None, *, split: str = "test", protocol: Protocol | None = None
) -> dict[str, Any]:
    """Score runs on the same studies. Those that differ only in their seed make one row; the first is the baseline."""
    if not runs:
        raise UserError("Name at least one run.")
    systems, groups, first = {}, dict[str, list[str]](), None
    for run in dict.fromkeys(map(str, runs)):
        scored = predict_split(run, data, split, protocol, None)
        evaluation = scored.evaluation()
        subject = scored.task.recipe.task, [record.study for record in scored.records], evaluation.truth
        first = first or subject
        for ours, theirs, what in zip(subject, first, ("task", "studies", "references or labels"), strict=True):
            if ours != theirs:
                raise UserError(f"{run} and {runs[0]} differ in their {what}. --data and --protocol can align them.")
        systems[run] = evaluation.system
        warn(*(f"{run}: {warning}" for warning in scored.warnings))
        groups.setdefault(scored.trained.model_dump_json(exclude=NOT_OF_THE_METHOD), []).append(run)
    estimates = resample(scored.patients, systems)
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
    return {"task": subject[0], "data": scored.data, "split": split, "studies": len(subject[1]), "rows": rows}


def _mean(seeds: Sequence[Estimates]) -> Estimates:
    return {name: np.mean([each[name] for each in seeds], axis=0) for name in overall(seeds[0])}


def _spread(scores: Sequence[float]) -> float | None:
    return float(np.std(scores, ddof=1)) if len(scores) > 1 and not np.isnan(scores).any() else None
