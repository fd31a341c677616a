"""NIH ChestX-ray14: one table row for each image, and optional lists of the official split."""

import re
from pathlib import Path

from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import PRESENT, Dataset
from thoraxrl.data.tables import name_key, read_columns
from thoraxrl.errors import UserError, suggest
from thoraxrl.files import read_text

LABELS = (
    "Atelectasis",
    "Cardiomegaly",
    "Effusion",
    "Infiltration",
    "Mass",
    "Nodule",
    "Pneumonia",
    "Pneumothorax",
    "Consolidation",
    "Edema",
    "Emphysema",
    "Fibrosis",
    "Pleural_Thickening",
    "Hernia",
)
LABELS_BY_KEY = {name_key(label): label for label in LABELS}


class NihReader(Reader):
    TABLE_NAMES = ("Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv", "sample_labels.csv")

    def read(self, path: Path) -> Dataset:
        table = self.table(path)
        rows = read_columns(table, ("Image Index", "Finding Labels", "Patient ID"))
        test_ids, training_ids = (_listed(table.parent / name) for name in ("test_list.txt", "train_val_list.txt"))
        if test_ids is None and training_ids is not None:
            raise UserError(f"{table.parent} has train_val_list.txt and no test_list.txt. Keep both or neither.")
        collector = StudyCollector(table)
        for line, (image, findings, patient) in rows:
            place, id = f"line {line}", _study_id(image)
            split = "test" if id in (test_ids or ()) else "train"
            names = {name_key(name): name for name in findings.split("|")}
            names.pop("nofinding", None)
            if not (image and findings and patient):
                collector.reject(place, "the image, its labels or its patient is blank", split)
            elif unknown := [name for key, name in names.items() if key not in LABELS_BY_KEY]:
                collector.reject(place, f"unknown label '{unknown[0]}'. {suggest(unknown[0], LABELS)}", split)
            elif training_ids is not None and (id in training_ids) == (split == "test"):
                collector.reject(place, f"'{image}' must be in exactly one of the two split lists", "train")
            else:
                labels = {LABELS_BY_KEY[key]: PRESENT for key in names}
                collector.add(place, id=id, patient=_patient(patient), images=[image], split=split, labels=labels)
        return collector.dataset("nih", ["train"] if test_ids is None else ["train", "test"], LABELS)


def _listed(path: Path) -> set[str] | None:
    return set(map(_study_id, read_text(path).split())) if path.exists() else None


def _study_id(image: str) -> str:
    return re.split(r"[/\\]", image.strip('"'))[-1].partition(".")[0]


def _patient(cell: str) -> str:
    """NIH's tables write one patient as 00000017 and as 17, and a spreadsheet may add .0."""
    return re.sub(r"^0+(?=\d)|[.,]0+$", "", cell)
