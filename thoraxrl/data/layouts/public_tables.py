"""Public data sets whose tables read much as a user's own does."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

from thoraxrl.data.layouts.annotations import Size
from thoraxrl.data.layouts.columns import Columns
from thoraxrl.data.layouts.label_columns import LabelColumns
from thoraxrl.data.layouts.reader import existing
from thoraxrl.data.layouts.table import TableReader
from thoraxrl.data.layouts.table_labels import TableLabels
from thoraxrl.data.splits import as_one_split
from thoraxrl.data.studies import OBSERVATIONS, PRESENT, Dataset
from thoraxrl.data.tables import Row, read_columns
from thoraxrl.errors import UserError, first_few

RSNA_SIZE = 1024, 1024


class PadChestReader(TableReader):
    LAYOUT = "padchest"
    TABLE_NAMES = tuple(f"PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv{packed}" for packed in ("", ".gz"))
    OFFICIAL = True


class RsnaReader(TableReader):
    """The RSNA Pneumonia Detection Challenge. Its boxes are in the pixels of its own files."""

    LAYOUT = "rsna"
    TABLE_NAMES = ("stage_2_train_labels.csv", "stage_1_train_labels.csv")
    OFFICIAL = True

    def _table_labels(self, columns: Columns) -> TableLabels:
        if (at := columns.table.position("Target")) is not None:
            columns.table.header[at] = "Pneumonia"
        return super()._table_labels(columns)

    def _box_scales(self) -> dict[str, Size]:
        return dict.fromkeys(self._labels.boxes, RSNA_SIZE)


class VinDrReader(TableReader):
    """VinDr-CXR as PhysioNet ships it: for each split, a table of labels and a table of boxes."""

    LAYOUT = "vindr-cxr"
    TABLE_NAMES = ("annotations/image_labels_train.csv", "image_labels_train.csv")
    OFFICIAL = True

    def read(self, path: Path) -> Dataset:
        folder = self.table(path).parent
        train = self._split(folder, "train")
        if not (folder / "image_labels_test.csv").exists():
            return train
        test = as_one_split(self._split(folder, "test"), "test")
        return replace(
            train,
            studies=train.studies + test.studies,
            problems=train.problems + test.problems,
            gaps=Counter(train.gaps) + Counter(test.gaps),
            given_splits=frozenset({"train", "test"}),
        )

    def _split(self, folder: Path, name: str) -> Dataset:
        dataset = super().read(existing(folder, f"image_labels_{name}.csv"))
        if not (boxes := folder / f"annotations_{name}.csv").exists():
            return dataset
        drawn = super().read(boxes)
        by_id = {study.id: study.boxes for study in drawn.studies}
        studies = (
            s._replace(boxes=tuple(b for b in by_id.get(s.id, ()) if (s.labels or {}).get(b.label) == PRESENT))
            for s in dataset.studies
        )
        return replace(dataset, studies=tuple(studies), notes=tuple(dict.fromkeys(dataset.notes + drawn.notes)))

    def _table_labels(self, columns: Columns) -> TableLabels:
        if (at := columns.table.position("Other disease")) is not None:  # The test table's spelling.
            columns.table.header[at] = "Other diseases"
        return super()._table_labels(columns)


class CheXpertPlusReader(TableReader):
    LAYOUT = "chexpert-plus"
    TABLE_NAMES = ("df_chexpert_plus_240401.csv", "df_chexpert_plus_240401.csv.gz")
    OFFICIAL = True

    def __init__(self, labels: Literal["impression", "findings", "report"] = "impression") -> None:
        """`labels` is the part of the report that CheXbert read. Few reports have findings, and all an impression."""
        if labels not in ("impression", "findings", "report"):
            raise UserError("data.options.labels is impression, findings or report.")
        self._label_file = f"{labels}_fixed.json"

    def _table_labels(self, columns: Columns) -> TableLabels:
        """The label file's columns join the table's."""
        table, folder = columns.table, columns.table.path.parent
        if (
            file := next((f for depth in ("", "*/") for f in sorted(folder.glob(depth + self._label_file))), None)
        ) is None:
            return super()._table_labels(columns)
        by_image = {cells[0]: cells[1:] for _, cells in read_columns(file, ("path_to_image", *OBSERVATIONS))}
        images = [row.cells[columns.roles["image"]] for row in table.rows]
        if missing := [image for image in images if image not in by_image]:
            raise UserError(f"{file} has no labels for {first_few(missing)}.")
        table.rows[:] = (
            Row(line, cells + by_image[image]) for (line, cells), image in zip(table.rows, images, strict=True)
        )
        flags = tuple(range(len(table.header), len(table.header) + len(OBSERVATIONS)))
        table.header.extend(OBSERVATIONS)
        self._collector.notes.append(f"The labels are those of {file.name}.")
        return TableLabels(columns, LabelColumns(flags=flags), self._collector)
