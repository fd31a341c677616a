"""Patients and images that are in more than one split."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from thoraxrl.data.studies import SPLITS, Study
from thoraxrl.files import checksum

SAMPLE_BYTES = 4096

Placed = tuple[str, str]  # a path, and its split


def shared_patients(studies: Sequence[Study]) -> list[str]:
    first: dict[str, str] = {}
    shared: dict[str, set[str]] = defaultdict(set)
    for study in studies:
        if first.setdefault(study.patient, study.split) != study.split:
            shared[study.patient] |= {first[study.patient], study.split}
    return [
        f"patient '{name}' is in {' and '.join(sorted(splits, key=SPLITS.index))}" for name, splits in shared.items()
    ]


def shared_images(studies: Sequence[Study]) -> list[str]:
    """Files are narrowed down by size and then by a sample, so few are read whole."""
    placed = dict.fromkeys((path, study.split) for study in studies for path in study.images)
    alike = [group for same_size in _across(placed, os.path.getsize) for group in _across(same_size, _sample)]
    found = []
    for group in (same for each in alike for same in _across(each, checksum)):
        path, split = group[0]
        other, other_split = next(each for each in group if each[1] != split)
        found.append(f"{path} ({split}) and {other} ({other_split}) are the same image")
    return found


def _across(files: Iterable[Placed], key: Callable[[str], Hashable]) -> list[list[Placed]]:
    """The groups with equal keys that reach into more than one split."""
    groups = defaultdict(list)
    for file in files:
        try:
            groups[key(file[0])].append(file)
        except OSError:
            continue  # It is reported when it is decoded.
    return [group for group in groups.values() if len({split for _, split in group}) > 1]


def _sample(path: str) -> int:
    with open(path, "rb") as file:  # noqa: PTH123
        file.seek(file.seek(0, os.SEEK_END) // 2)
        return hash(file.read(SAMPLE_BYTES))
