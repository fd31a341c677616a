"""What a checkpoint must have in common with the run that resumes from it."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from thoraxrl.agents.settings import Blueprint
from thoraxrl.data.studies import Dataset
from thoraxrl.settings import flatten

# These can change, as they do in population-based training, without changing what a weight means.
FREE_TO_CHANGE = ("decoding.", "backbone.weights", "writer.dropout", "classifier.dropout")
LONG_LISTS = {"vocabulary": "words", "sentences": "sentences"}


def identify(blueprint: Blueprint, dataset: Dataset | None) -> dict[str, Any]:
    """The architecture, and digests of the data that do not depend on where it is kept."""
    identity = {
        key: f"{len(value)} {LONG_LISTS[key]}, digest {_digest(value)}" if key in LONG_LISTS else value
        for key, value in flatten(blueprint.model_dump(mode="json")).items()
        if not key.startswith(FREE_TO_CHANGE)
    }
    for split in ("train", "validation") if dataset else ():
        studies = dataset.split(split) if dataset else ()
        sizes = (os.stat(path).st_size for study in studies for path in study.images)  # noqa: PTH116
        identity |= {
            f"the number of {split} studies": len(studies),
            f"the digest of the {split} ids": _digest(study.id for study in studies),
            f"the digest of the {split} reports": _digest(study.report for study in studies),
            f"the digest of the {split} labels": _digest(sorted((s.labels or {}).items()) for s in studies),
            f"the digest of the {split} images' sizes": _digest(sizes),
        }
    return identity


def _digest(items: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(items)).encode()).hexdigest()[:12]
