"""A model beside its two controls: values, intervals, paired differences and a verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from thoraxrl.metrics.bootstrap import Estimates, interval, overall, paired, value

CONTROLS = ("constant", "shuffled")
DECIDING_FOR_REPORTS = ("finding_f1", "rouge_l")


def summarise(estimates: dict[str, Estimates], deciding: Sequence[str], with_interval: str) -> dict[str, Any]:
    """The verdict rests on the first of `deciding` that is defined, never on whichever looks best."""
    model = estimates["model"]
    labels: dict[str, dict[str, Any]] = {}
    for key in filter(lambda key: "/" in key, model):
        name, _, score = key.rpartition("/")
        labels.setdefault(name, {})[score] = round(model[key][0]) if score == "positives" else value(model[key])
        if score == with_interval:
            labels[name][f"{score}_interval"] = interval(model[key])
    differences = {control: paired(model, estimates[control]) for control in CONTROLS}
    metric = next((name for name in deciding if not np.isnan(model[name][0])), deciding[0])
    return {
        "metrics": {name: value(each) for name, each in overall(model).items()},
        "intervals": {name: interval(each) for name, each in overall(model).items()},
        "controls": {c: {name: value(each) for name, each in overall(estimates[c]).items()} for c in CONTROLS},
        "differences": differences,
        "labels": labels,
        **_verdict(metric, **differences["shuffled"][metric]),
    }


def _verdict(metric: str, value: float | None, interval: list[float] | None) -> dict[str, Any]:
    if value is None or interval is None:
        return {
            "image_mattered": False,
            "verdict": f"Whether the image mattered cannot be told: {metric} is undefined.",
        }
    mattered = interval[0] > 1e-9
    opening = "The image mattered" if mattered else "There is no evidence that the image mattered"
    change = f"{metric} is {abs(value):.3f} {'higher' if value >= 0 else 'lower'}"
    return {
        "image_mattered": mattered,
        "verdict": f"{opening}: {change} with each study's own images than with another patient's "
        f"(95% interval {interval[0]:+.3f} to {interval[1]:+.3f}).",
    }
