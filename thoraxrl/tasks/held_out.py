"""Refusing to score a model on studies that it learnt from."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from thoraxrl.data.studies import Study
from thoraxrl.errors import UserError, first_few
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.tasks.seen_images import images_of_run, inherited_images, known_images, own_images, with_copies
from thoraxrl.tasks.task import Task

EARLIER = {"validation": ("train",), "test": ("train", "validation")}
SERIAL_NUMBER = re.compile(r"\D*\d*\D*")  # Unrelated tables share ids such as 17 and img17.png.
# A published split has to stay as it is, to be compared with, and the large ones each repeat a few images.
PUBLISHED_OVERLAP = 0.01


def keep_held_out(task: Task[Any, Any], split: str, folder: RunFolder, own_data: bool) -> list[str]:
    """Raises a UserError, or leaves the patients out of the task if its settings allow. Returns warnings."""
    if task.dataset is None or split not in EARLIER:
        return []
    dataset, studies, images = task.dataset, task.studies(split), images_of_run(folder.path)
    copies = with_copies(studies, task.recipe.images.size, np.concatenate([images[was] for was in EARLIER[split]]))
    named_alike, advice = _by_name(studies, split, folder, {study.id for study in copies})
    if not (seen := [*copies, *named_alike]):
        return []
    found = _found(task, split, seen, f"this run, or one that it started from, used for {' or '.join(EARLIER[split])}")
    patients = {study.patient for study in seen}
    if dataset.skip_problems and any(study.patient not in patients for study in studies):
        task.dataset = dataset.without({study.id for study in studies if study.patient in patients})
        return [f"{found} Their patients' {len(studies) - len(task.studies(split))} studies are left out."]
    if own_data and dataset.official and len(seen) <= PUBLISHED_OVERLAP * len(studies):
        return [f"{found} The split is a published one, so they are scored. data.skip_problems=true leaves them out."]
    if len(seen) < len(studies):
        advice += " To score the other patients, set data.skip_problems=true."
    raise UserError(f"{found} Scores on them would flatter the model.{advice}")


def validation_overlap(task: Task[Any, Any]) -> Iterator[str]:
    """Before training. A user's own split can be mended, and so is refused. Other overlaps give warnings."""
    if task.dataset is None:
        return
    studies, size = task.studies("validation"), task.recipe.images.size
    if copies := with_copies(studies, size, own_images(task)["train"]):
        found = _found(task, "validation", copies, "are in its training split too")
        if not task.dataset.official:
            raise UserError(f"{found} Remove them, or give each the patient of its original.")
        yield f"{found} Validation scores flatter the model."
    if copies := with_copies(studies, size, inherited_images(task.recipe)["train"]):
        yield f"{_found(task, 'validation', copies, 'an earlier run trained on')} Validation scores flatter the model."


def _found(task: Any, split: str, seen: Sequence[Study], that: str) -> str:
    ids = first_few([study.id for study in seen])
    return f"{task.dataset.source}: its {split} split holds {len(seen)} studies whose images {that}: {ids}."


def _by_name(studies: Sequence[Study], split: str, folder: RunFolder, found: set[str]) -> tuple[list[Study], str]:
    """An id also gives away a cropped copy, or another view of the same study."""
    seen: dict[str, Study] = {}
    for run in folder.lineage():
        used = {(id, patient) for id, patient, was in run.read_splits() if was in EARLIER[split]}
        alike = [study for study in studies if (study.id, study.patient) in used and study.id not in found]
        if any(SERIAL_NUMBER.fullmatch(study.id) for study in alike) and known_images(run) is not None:
            alike = [study for study in alike if not SERIAL_NUMBER.fullmatch(study.id)]
        seen |= {study.id: study for study in alike}
    return list(seen.values()), " If other studies only share their ids, rename them." if seen else ""
