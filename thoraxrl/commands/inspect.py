"""`thoraxrl inspect`."""

from collections import Counter
from typing import Any

from thoraxrl.data.images import quick_fault
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.sampling import evenly_spaced
from thoraxrl.data.studies import PRESENT, SPLITS, Dataset
from thoraxrl.files import PathLike
from thoraxrl.metrics.findings.labeller import unread_message
from thoraxrl.metrics.findings.language import in_english
from thoraxrl.progress import track
from thoraxrl.runs.config import Overrides, data_settings

REPORTS_SAMPLED = 1000


def inspect(data: PathLike, *, set: Overrides | None = None) -> dict[str, Any]:
    """What a data set holds and what is wrong with it. Only an image that looks broken is decoded."""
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
        "boxes": sum(len(study.boxes) for study in dataset.studies),
        "splits": {name: splits[name] for name in SPLITS},
        "labels": {name: positives[name] for name in dataset.label_names},
        "skipped": dict(dataset.gaps),
        "notes": [*dataset.notes, *_unread_reports(dataset)],
        "problems": [
            *filter(None, [dataset.label_question]),
            *dict.fromkeys(problem.message for problem in dataset.problems),
            *_broken_images(dataset),
        ],
    }


def _unread_reports(dataset: Dataset) -> list[str]:
    reports = [study.report for study in evenly_spaced(dataset.studies, REPORTS_SAMPLED) if study.report]
    if not (unread := int((~in_english(reports)).sum())):
        return []
    return [f"{unread_message(unread, len(reports))}. They get no labels or finding scores from it."]


def _broken_images(dataset: Dataset) -> list[str]:
    studies = {path: study.id for study in dataset.studies for path in study.images}
    faults = ((id, quick_fault(path)) for path, id in track(studies.items(), "Checking images", len(studies)))
    return [f"{dataset.source}, study {id}: {fault}" for id, fault in faults if fault]
