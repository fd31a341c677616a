"""`thoraxrl inspect`."""

from collections import Counter
from typing import Any

from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import PRESENT, SPLITS
from thoraxrl.files import PathLike
from thoraxrl.runs.config import Overrides, data_settings


def inspect(data: PathLike, *, set: Overrides | None = None) -> dict[str, Any]:
    """What a data set holds and what is wrong with it. No pixels are decoded."""
    dataset = read_dataset(data, data_settings(set))
    splits = Counter(study.split for study in dataset.studies)
    labels = (study.labels or {} for study in dataset.studies)
    positives = Counter(name for each in labels for name, value in each.items() if value == PRESENT)
    return {
        "layout": dataset.layout,
        "studies": len(dataset.studies),
        "patients": len({study.patient for study in dataset.studies}),
        "images": sum(len(study.images) for study in dataset.studies),
        "reports": sum(bool(study.report) for study in dataset.studies),
        "splits": {name: splits[name] for name in SPLITS},
        "labels": {name: positives[name] for name in dataset.label_names},
        "problems": [problem.message for problem in dataset.problems],
    }
