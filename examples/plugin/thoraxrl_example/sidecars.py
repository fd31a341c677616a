"""A reader, for a folder in which each image has its report in a text file of the same name."""

from pathlib import Path

from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import Dataset, Study


class SidecarReader(Reader):
    """A file's name is the patient's id, an underscore, and anything."""

    def read(self, path: Path) -> Dataset:
        studies = [
            Study(file.stem, file.stem.partition("_")[0], (str(file),), report=file.with_suffix(".txt").read_text())
            for file in sorted(path.glob("*.png"))
        ]
        return Dataset(path, "sidecars", tuple(studies), given_splits=frozenset({"train"}))
