"""NIH ChestX-ray14: one table row for each image, with optional lists of the official split and boxes."""

from collections import defaultdict
from functools import cache
from pathlib import Path

from thoraxrl.data.cells import age_in_years, identifier, sex_name, view_name
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import PRESENT, Box, Dataset, Study, label_key
from thoraxrl.data.tables import read_columns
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
LABELS_BY_KEY = {label_key(label): label for label in LABELS}
BOX_SCALE = 1024  # Boxes are in the pixels of NIH's own files, whatever the size of this copy.


class NihReader(Reader):
    TABLE_NAMES = ("Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv", "sample_labels.csv")
    OFFICIAL = True

    def read(self, path: Path) -> Dataset:
        table = self.table(path)
        optional = ("Patient Age", ("Patient Gender", "Patient Sex"), "View Position")
        rows = read_columns(table, ("Image Index", "Finding Labels", "Patient ID"), optional)
        test_ids, training_ids = (_listed(table.parent / name) for name in ("test_list.txt", "train_val_list.txt"))
        if test_ids is None and training_ids is not None:
            raise UserError(f"{table.parent} has train_val_list.txt and no test_list.txt. Keep both or neither.")
        collector, boxes = StudyCollector(table, self.settings), _boxes(table.parent / "BBox_List_2017.csv")
        for line, (image, findings, patient, age, sex, view) in rows:
            place, id = f"line {line}", _study_id(image)
            split = "test" if id in (test_ids or ()) else "train"
            labels, unknown = _labels(findings)
            if not (image and findings and patient):
                collector.reject(place, "the image, its labels or its patient is blank", split)
            elif unknown:
                collector.reject(place, f"unknown label '{unknown[0]}'. {suggest(unknown[0], LABELS)}", split)
            elif training_ids is not None and (id in training_ids) == (split == "test"):
                collector.reject(place, f"'{image}' must be in exactly one of the two split lists", "train")
            else:
                about = {"sex": sex_name(sex), "age": age_in_years(age), "boxes": tuple(boxes.get(id, ()))}
                study = Study(id, identifier(patient), (image,), split, labels=dict.fromkeys(labels, PRESENT), **about)  # type: ignore[arg-type]
                collector.add(place, study, [view_name(view) or "FRONTAL"])
        return collector.dataset("nih", ["train"] if test_ids is None else ["train", "test"], LABELS)


@cache
def _labels(cell: str) -> tuple[list[str], list[str]]:
    """The known labels, and the others."""
    names = {label_key(name): name for name in cell.split("|") if label_key(name) != "nofinding"}
    return [LABELS_BY_KEY[key] for key in names if key in LABELS_BY_KEY], [
        name for key, name in names.items() if key not in LABELS_BY_KEY
    ]


def _boxes(path: Path) -> dict[str, list[Box]]:
    boxes = defaultdict(list)
    # The header says "Bbox [x,y,w,h]" with no quotes, and so names four columns.
    rows = read_columns(path, ("Image Index", "Finding Label", "Bbox x", "y", "w", "h")) if path.exists() else []
    for line, (image, label, *numbers) in rows:
        try:
            boxes[_study_id(image)].append(Box(label, *(float(each.replace(",", ".")) / BOX_SCALE for each in numbers)))
        except ValueError:
            raise UserError(f"{path}, line {line}: a box is four numbers.") from None
    return boxes


def _listed(path: Path) -> set[str] | None:
    return set(map(_study_id, read_text(path).split())) if path.exists() else None


def _study_id(image: str) -> str:
    return image.strip('"').replace("\\", "/").rpartition("/")[2].partition(".")[0]
