"""Holding out patients, never single studies, so that nobody is on both sides."""

import hashlib
import math
from collections.abc import Iterable
from dataclasses import replace

from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import SPLITS, Dataset, Study


def complete_splits(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Take the splits that the files do not define from the training patients."""
    studies = dataset.studies
    for split, fraction in (("test", settings.test_fraction), ("validation", settings.validation_fraction)):
        if split not in dataset.given_splits and fraction > 0:
            studies = _hold_out(studies, split, fraction, settings.split_seed)
    return replace(dataset, studies=studies)


def with_fold(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Each patient who is not held out for testing is validated in exactly one fold."""
    if settings.fold is None:
        return dataset
    patients = _shuffled({each.patient for each in dataset.studies if each.split != "test"}, f"{settings.split_seed}")
    held_out = set(patients[settings.fold :: settings.folds])
    studies = (
        study if study.split == "test" else study._replace(split="validation" if study.patient in held_out else "train")
        for study in dataset.studies
    )
    return replace(dataset, studies=tuple(studies))


def as_one_split(dataset: Dataset, split: str) -> Dataset:
    return replace(
        dataset,
        studies=tuple(study._replace(split=split) for study in dataset.studies),
        problems=tuple(problem._replace(split=split) for problem in dataset.problems),
        given_splits=frozenset(SPLITS),
    )


def limited(dataset: Dataset, settings: DataSettings) -> Dataset:
    """The part of each split that the settings ask for. The splits themselves stay as they were drawn."""
    if (settings.part, settings.train_fraction, settings.unseen, settings.limit) == ((0, 1), 1, [], None):
        return dataset
    kept: set[str] = set()
    for split in SPLITS:
        studies = [study for study in dataset.studies if study.split == split]
        patients = _kept_patients(studies, split, settings, {dataset.find_label(name) for name in settings.unseen})
        ids = (study.id for study in studies if study.patient in patients)
        kept.update(_shuffled(ids, f"limit {settings.split_seed}")[: settings.limit])
    return replace(dataset, studies=tuple(study for study in dataset.studies if study.id in kept))


def _kept_patients(studies: list[Study], split: str, settings: DataSettings, unseen: set[str | None]) -> set[str]:
    ages: dict[str, float] = {}
    for study in studies:
        ages[study.patient] = min(study.age or 0, ages.get(study.patient, math.inf))
    # In order of age, later parts really differ from earlier ones. With no ages, the order is random.
    order = sorted(_shuffled(ages, f"part {settings.split_seed}"), key=ages.__getitem__)
    start, end = (round(share * len(order)) for share in settings.part)
    patients = order[start:end]
    if split == "train":
        patients = _share(patients + _share(order[:start], settings.replay_fraction), settings.train_fraction)
    excluded = {study.patient for study in studies if split != "test" and not unseen.isdisjoint(study.labels or ())}
    return set(patients) - excluded


def _share(patients: list[str], fraction: float) -> list[str]:
    """A smaller share is always inside a larger one."""
    return _shuffled(patients, "share")[: math.ceil(fraction * len(patients))]


def _hold_out(studies: tuple[Study, ...], split: str, fraction: float, seed: int) -> tuple[Study, ...]:
    patients = _shuffled({study.patient for study in studies if study.split == "train"}, f"{split} {seed}")
    count = min(max(1, round(fraction * len(patients))), len(patients) - 1)
    held_out = set(patients[:count])
    return tuple(
        study._replace(split=split) if study.split == "train" and study.patient in held_out else study
        for study in studies
    )


def _shuffled(names: Iterable[str], salt: str) -> list[str]:
    """An order that depends on neither the order of the rows nor any library's generator."""
    return sorted(names, key=lambda name: hashlib.blake2b(f"{salt} {name}".encode(), digest_size=8).digest())
