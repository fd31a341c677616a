"""Scoring a classifier."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thoraxrl.data.tables import write_table
from thoraxrl.metrics.labels import auc_per_label, f1_per_label, mean_of_defined
from thoraxrl.policies.classify.task import Diagnosis, stacked
from thoraxrl.runs.model_files import StoredModel


def evaluate_labels(model: StoredModel, records: Sequence[Diagnosis], output: Path) -> dict[str, Any]:
    names, targets = model.network.blueprint.labels, stacked(records, "targets")
    scores = stacked(records, model.head)
    probabilities = model.calibration.probabilities(scores)
    columns: dict[str, Sequence[Any]] = {
        "positives": (targets > 0).sum(0).tolist(),
        "auc": auc_per_label(scores, targets),
        "q_auc": auc_per_label(stacked(records, "q_gaps"), targets),
        "f1": f1_per_label(model.calibration.calls(probabilities), targets),
    }
    rows = ([r.study, *p.round(6), *t] for r, p, t in zip(records, probabilities, targets, strict=True))
    write_table(output / "predictions.csv", ("id", *names, *(f"{name} (true)" for name in names)), rows)
    means = {"mean_auc": "auc", "q_mean_auc": "q_auc", "mean_f1": "f1"}
    return {
        "metrics": {mean: mean_of_defined(columns[column]) for mean, column in means.items()},
        "labels": {name: {key: values[i] for key, values in columns.items()} for i, name in enumerate(names)},
    }
