"""CheXpert, full or small: one row for each view, in train.csv and valid.csv."""

import re
from collections import defaultdict
from pathlib import Path

from thoraxrl.data.cells import age_in_years, sex_name, view_name
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import OBSERVATIONS, Dataset, Study, name_key
from thoraxrl.data.tables import read_columns
from thoraxrl.files import read_text

SPLIT_TABLES = {"valid.csv": "validation", "test_labels.csv": "test", "train.csv": "train"}
IMAGE_PATH = re.compile(r"[^/]+/(patient\d+)/(study\d+)/[^/]+$")


class CheXpertReader(Reader):
    TABLE_NAMES = ("train.csv",)
    OFFICIAL = True

    @classmethod
    def recognises(cls, path: Path) -> bool:
        """Many a user's own table is called train.csv."""
        table = path / "train.csv" if path.is_dir() else path
        return table.name == "train.csv" and table.exists() and "frontallateral" in name_key(read_text(table)[:4000])

    def read(self, path: Path) -> Dataset:
        folder = self.table(path).parent
        tables = {folder / name: split for name, split in SPLIT_TABLES.items() if (folder / name).exists()}
        collector = StudyCollector(folder, self.settings, root=folder)
        for table, split in tables.items():
            collector.source, studies = table, defaultdict(list)
            for line, (name, *cells) in read_columns(
                table, ("Path", *OBSERVATIONS), ("Sex", "Age", "Frontal/Lateral", "AP/PA")
            ):
                # The path starts with the name of the download's own folder, which may have been changed.
                if match := IMAGE_PATH.search(name.replace("\\", "/")):
                    studies[match[1], match[2]].append((line, match[0], cells))
                else:
                    collector.reject(f"line {line}", f"the path '{name}' names no patient and study", split)
            for (patient, number), rows in studies.items():
                lines, images, each = zip(*rows, strict=True)
                place, (*values, sex, age, _, _) = f"line {lines[0]}", each[0]
                labels = collector.labels(place, dict(zip(OBSERVATIONS, values, strict=True)), split)
                study = Study(
                    f"{patient}/{number}", patient, images, split, None, labels, "", sex_name(sex), age_in_years(age)
                )
                collector.add(place, study, [view_name(row[-1] or row[-2]) for row in each])
        return collector.dataset("chexpert", tables.values(), OBSERVATIONS)
