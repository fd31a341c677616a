"""What a checkpoint must have in common with the run that resumes from it."""

import hashlib
import os
from collections.abc import Iterable
from typing import Any

from thoraxrl.agents.settings import ModelSpec
from thoraxrl.data.studies import Dataset
from thoraxrl.settings import flatten, require_same

# These can change, as they do in population-based training, without changing what a weight means.
# The sentences follow from the reports and the labeller, and only constrain what the weights may say.
FREE_TO_CHANGE = (
    "decoding.",
    "backbone.weights",
    "writer.dropout",
    "classifier.dropout",
    "sentences",
    "stated_as",
    "pretrained.config",
    "backbone_config",
)


def identify(spec: ModelSpec, dataset: Dataset | None) -> dict[str, Any]:
    """The architecture, and digests of the data that do not depend on where it is kept."""
    identity = {
        key: _shortened(key, value)
        for key, value in flatten(spec.model_dump(mode="json")).items()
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
        if dataset and dataset.context_names:
            identity[f"the digest of the {split} context"] = _digest(study.context for study in studies)
    return identity


def require_same_identity(saved: dict[str, Any], current: dict[str, Any]) -> None:
    fixed = {key: value for key, value in saved.items() if not key.startswith(FREE_TO_CHANGE)}
    require_same(fixed, current, "other data or another architecture")


def _shortened(key: str, value: Any) -> Any:
    if key == "vocabulary":
        return f"{len(value)} words, digest {_digest(value)}"
    return _digest([value]) if key == "pretrained.tokenizer" else value


def _digest(items: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(items)).encode()).hexdigest()[:12]
