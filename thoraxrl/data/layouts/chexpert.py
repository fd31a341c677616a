"""CheXpert, full or small, in one folder or in Stanford AIMI's batches: one row for each view."""

import re
from collections import defaultdict
from pathlib import Path

from thoraxrl.data.cells import age_in_years, sex_name, view_name
from thoraxrl.data.finder import STUDY_FOLDERS
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import OBSERVATIONS, Dataset, Study, name_key
from thoraxrl.data.tables import read_columns
from thoraxrl.errors import UserError
from thoraxrl.files import read_text

HELD_OUT_TABLES = {"validation": ("valid.csv", "val_labels.csv"), "test": ("test_labels.csv",)}
FIRST_BATCH = re.compile(r".*batch[ _-]?1\b.*", re.IGNORECASE)
HEADER_LETTERS = 4000


class CheXpertReader(Reader):
    TABLE_NAMES = ("train.csv", "train_cheXbert.csv", "train_visualCheXbert.csv")
    OFFICIAL = True

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """By its columns: many a user's own table is called train.csv."""
        table = next(iter(_beside(path, *cls.TABLE_NAMES)), None) if path.is_dir() else path
        if table is None or not table.name.lower().endswith((".csv", ".csv.gz")):
            return False
        start = read_text(table)[:HEADER_LETTERS]
        columns = next((key for line in start.splitlines() if "enlargedcardio" in (key := name_key(line))), "")
        has_own_columns = table.name != "train.csv" and any(name in columns for name in ("split", "report"))
        is_chexpert = "path" in columns and all(name_key(name) in columns for name in OBSERVATIONS)
        return is_chexpert and "/study" in start.replace("\\", "/") and not has_own_columns

    def read(self, path: Path) -> Dataset:
        folder = path if path.is_dir() else path.parent
        root = folder.parent if FIRST_BATCH.fullmatch(folder.name) else folder
        training = _beside(root, *self.TABLE_NAMES)
        if not (chosen := next(iter(training), None) if path.is_dir() else path):
            raise UserError(f"{path} has no {' or '.join(self.TABLE_NAMES)}.")
        # A table of training labels goes with the held-out ones. Any other is read alone.
        beside = HELD_OUT_TABLES if chosen.name.lower().startswith("train") else {}
        tables = {file: split for split, names in beside.items() for file in _beside(root, *names)[:1]}
        collector = StudyCollector(root, self.settings, root=root)
        for table, split in (tables := tables | {chosen: "train"}).items():
            _read_table(table, split, collector)
        if others := [file.name for file in training if path.is_dir() and file.name != chosen.name]:
            collector.notes.append(f"The labels are those of {chosen.name}. For {' or '.join(others)}, name that file.")
        return collector.dataset("chexpert", tables.values(), OBSERVATIONS)


def _beside(root: Path, *names: str) -> list[Path]:
    """Those of these files that are in the data set's folder, or in its first batch."""
    folders = [root, *(each for each in sorted(root.iterdir()) if FIRST_BATCH.fullmatch(each.name))]
    return [folder / name for name in names for folder in folders if (folder / name).is_file()]


def _read_table(table: Path, split: str, collector: StudyCollector) -> None:
    collector.source, studies = table, defaultdict(list)
    for line, (name, *cells) in read_columns(
        table, ("Path", *OBSERVATIONS), ("Sex", "Age", "Frontal/Lateral", "AP/PA")
    ):
        # The path starts with the name of the download's own folder, which may have been changed.
        if match := STUDY_FOLDERS.search(name):
            studies[match[1], match[2]].append((line, "/".join(name.replace("\\", "/").split("/")[-4:]), cells))
        else:
            collector.reject(f"line {line}", f"the path '{name}' names no patient and study", split)
    for (patient, number), rows in studies.items():
        lines, images, each = zip(*rows, strict=True)
        place, (*values, sex, age, _, _) = f"line {lines[0]}", each[0]
        labels = collector.labels(place, dict(zip(OBSERVATIONS, values, strict=True)), split)
        study = Study(f"{patient}/{number}", patient, images, split, None, labels, "", sex_name(sex), age_in_years(age))
        views = (
            view_name(row[-1]) or view_name(row[-2] or _view_in(name)) for row, name in zip(each, images, strict=True)
        )
        collector.add(place, study, list(views))


def _view_in(name: str) -> str:
    return next((view for view in ("frontal", "lateral") if view in name), "")
