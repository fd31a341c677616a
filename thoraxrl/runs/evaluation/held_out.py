"""Refusing to score a model on studies that it learnt from."""

from collections.abc import Mapping

import numpy as np

from thoraxrl.data.images import decode_images
from thoraxrl.data.studies import Dataset, Study
from thoraxrl.errors import UserError, first_few
from thoraxrl.policies.tasks import task_of
from thoraxrl.runs.folder import RunFolder

EARLIER = {"validation": ("train",), "test": ("train", "validation")}
THUMBNAIL_SIZE = 32
SAME_PICTURE = 0.995  # Thumbnails' correlation: resizing, compression and a change of exposure leave it higher.


def require_held_out(dataset: Dataset, split: str, folder: RunFolder) -> None:
    """Splits that are drawn at random move when the data changes, and may then take in training studies."""
    studies = [study for study in dataset.studies if study.split == split]
    for run in folder.lineage():
        used = {(id, patient) for id, patient, was in run.read_splits() if was in EARLIER[split]}
        seen, advice = [study for study in studies if (study.id, study.patient) in used], ""
        # Two unrelated tables may well both number their studies 1, 2, 3. Only the pictures can tell.
        if seen and all(study.id.isdigit() for study in seen):
            originals = _studies_of(run)
            seen = [study for study in seen if not _is_another(study, originals)]
            if not all(study.id in originals for study in seen):
                advice = (
                    f" If they only share their numbers, rename them, or restore {run.read_recipe().data.path} "
                    "so that the images can be compared."
                )
        if seen:
            raise UserError(
                f"{dataset.source}: its {split} split holds {len(seen)} studies that this run, or one that it "
                f"started from, used for {' or '.join(EARLIER[split])}: {first_few([study.id for study in seen])}. "
                f"Scores on them would flatter the model.{advice}"
            )


def _studies_of(run: RunFolder) -> dict[str, Study]:
    try:
        dataset = task_of(run.read_recipe()).dataset
    except UserError:
        return {}
    return {study.id: study for study in dataset.studies} if dataset else {}


def _is_another(study: Study, originals: Mapping[str, Study]) -> bool:
    if study.id not in originals:
        return False
    thumbnails = decode_images([*study.images, *originals[study.id].images], THUMBNAIL_SIZE)
    with np.errstate(invalid="ignore"):  # A blank picture correlates with nothing, and so proves nothing.
        likeness = np.asarray(np.corrcoef(thumbnails.reshape(len(thumbnails), -1)))
    return bool((likeness[: len(study.images), len(study.images) :] < SAME_PICTURE).all())
