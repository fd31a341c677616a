"""Holding out patients, never single studies, so that nobody is on both sides."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import SPLITS, Dataset, Study


def complete_splits(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Take the splits that the files do not define from the training patients, then apply the limit."""
    studies = dataset.studies
    for split, fraction in (("test", settings.test_fraction), ("validation", settings.validation_fraction)):
        if split not in dataset.given_splits and fraction > 0:
            studies = _hold_out(studies, split, fraction, settings.split_seed)
    if settings.limit is not None:
        kept: set[str] = set()
        for split in SPLITS:
            ids = (study.id for study in studies if study.split == split)
            kept.update(_shuffled(ids, f"limit {settings.split_seed}")[: settings.limit])
        studies = tuple(study for study in studies if study.id in kept)
    return replace(dataset, studies=studies)


def _hold_out(studies: tuple[Study, ...], split: str, fraction: float, seed: int) -> tuple[Study, ...]:
    patients = _shuffled({study.patient for study in studies if study.split == "train"}, f"{split} {seed}")
    count = min(max(1, round(fraction * len(patients))), len(patients) - 1)
    held_out = set(patients[:count])
    return tuple(
        replace(study, split=split) if study.split == "train" and study.patient in held_out else study
        for study in studies
    )


def _shuffled(names: Iterable[str], salt: str) -> list[str]:
    """An order that depends on neither the order of the rows nor any library's generator."""
    return sorted(names, key=lambda name: hashlib.blake2b(f"{salt} {name}".encode(), digest_size=8).digest())
