"""A user's own table: images, and a report, labels or both."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from thoraxrl.data import tables
from thoraxrl.data.cells import (
    MISSING,
    ROUNDED_ID,
    SPLIT_NAMES,
    age_in_years,
    identifier,
    items,
    sex_name,
    view_name,
    without_zero_decimals,
)
from thoraxrl.data.context import names_column
from thoraxrl.data.dicom import NO_IMAGES
from thoraxrl.data.finder import STUDY_FOLDERS
from thoraxrl.data.layouts.annotations import Size, with_boxes
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.columns import NAME_THE_IMAGES, Columns
from thoraxrl.data.layouts.dicom_folder import DicomFolder
from thoraxrl.data.layouts.label_columns import LabelColumns, choose_labels
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.layouts.table_labels import TableLabels, agreed, lines_of
from thoraxrl.data.limits import MAX_CHARACTERS
from thoraxrl.data.sampling import evenly_spaced
from thoraxrl.data.sections import Sections, indication_of, split_sections
from thoraxrl.data.studies import SPLITS, Dataset, Study, name_key
from thoraxrl.data.tables import Row
from thoraxrl.errors import UserError, first_few, suggest

TEXT_ROLES = ("report", "findings", "impression")
SIDE_TABLES = ("sample_submission.csv", "_meta.csv")
ROWS_TRIED = 20


class TableReader(Reader):
    LAYOUT: ClassVar[str] = "table"

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return super().recognises(path) if cls.TABLE_NAMES else bool(_tables_in(path))

    def read(self, path: Path) -> Dataset:
        found = [self.table(path)] if self.TABLE_NAMES else _tables_in(path) if path.is_dir() else [path]
        if len(found) != 1:
            raise UserError(
                f"{path} holds {len(found)} tables. Name the one to read: {first_few([f.name for f in found])}."
            )
        self._columns = columns = Columns(found[0], self.settings)
        self._collector = StudyCollector(found[0], self.settings)
        self._labels = self._table_labels(columns)
        self._splits = {"train"} if "split" not in columns.roles else set()
        self._dicoms = None if columns.images else self._without_image_column()
        self._agreed_roles = {
            role: at
            for role, at in columns.roles.items()
            if role in ("patient", "split", "accession", "sex", "age", *TEXT_ROLES)
        }
        studies = self._rows_by_study()
        self._repeated_ids = len({key[1] for key in studies}) < len(studies)
        for (patient, id), rows in studies.items():
            self._add(patient, id, rows)
        return self._dataset()

    def _table_labels(self, columns: Columns) -> TableLabels:
        return TableLabels(columns, choose_labels(columns, self.settings), self._collector)

    def _without_image_column(self) -> DicomFolder | None:
        """The files are DICOM and carry the table's numbers, or are named after the patients, as RSNA's are."""
        columns, collector = self._columns, self._collector
        has_numbers, at, rows = (
            columns.roles.keys() & {"accession", "study"},
            columns.roles.get("patient"),
            columns.table.rows,
        )
        tried = evenly_spaced(rows, ROWS_TRIED) if columns.box or not has_numbers else []
        if at is not None and any(collector.finder.has(row.cells[at]) for row in tried):
            columns.images[at] = ""
            columns.roles.pop("study", None)
            return None
        if has_numbers and len(dicoms := DicomFolder(collector.root)):
            return dicoms
        raise UserError(
            f"{columns.table.path} has no column of images, and {collector.root} holds no DICOM files to join it to. "
            f"{NAME_THE_IMAGES}, or the folder with data.images=FOLDER."
        )

    def _rows_by_study(self) -> dict[tuple[str, str], list[Row]]:
        """By patient and study, since some tables number each patient's studies from 1."""
        roles, images, studies = self._columns.roles, self._columns.images, defaultdict(list)
        content = [*images, *self._labels.places, *(roles[role] for role in roles if role != "split")]
        self._patient_in_path = False
        for row in self._columns.table.rows:
            number = self._cell(row, "accession") or without_zero_decimals(self._cell(row, "study"))
            patient = identifier(self._cell(row, "patient"))
            image = next((cell for at in images if (cell := row.cells[at]) and cell not in MISSING), "")
            if not (image or any(row.cells[at] and row.cells[at] not in MISSING for at in content)):
                continue
            if "study" in image and (folders := STUDY_FOLDERS.search(image)):
                patient, number, self._patient_in_path = (
                    patient or folders[1],
                    number or "/".join(folders.groups()),
                    True,
                )
            studies[patient, number or image.replace("\\", "/") or f"line {row.line}"].append(row)
        return studies

    def _add(self, patient: str, id: str, rows: Sequence[Row]) -> None:
        place, roles, collector = f"line {rows[0].line}", self._columns.roles, self._collector
        split_name = self._cell(rows[0], "split") if "split" in roles else "train"
        split = SPLIT_NAMES.get(split_name) or SPLIT_NAMES.get(name_key(split_name), "")
        try:
            if not split:
                raise LookupError(f"'{split_name}' is not a split. {suggest(split_name, SPLITS)}")
            self._splits.add(split)
            # The views of a CheXpert Plus study hold copies of its report that were anonymised apart.
            telling = rows[:1] if self._patient_in_path else rows
            values = {role: agreed(self._columns.table, telling, at) for role, at in self._agreed_roles.items()}
            if "+" in id and ROUNDED_ID.fullmatch(id):
                raise LookupError(f"a spreadsheet has rounded the id {id}. Export that column as text")
            if values.get("patient") == "":
                raise LookupError("the patient is blank")
            id = f"{patient}/{id}" if self._repeated_ids else id
            sections = self._sections(values)
            report = collector.report(*sections) if sections else self._whole_report(values)
            sex, age = sex_name(values.get("sex", "")), age_in_years(values.get("age", ""))
            study = Study(id, patient, (), split, report, self._labels.of(id, rows, split), sex=sex, age=age)
            study = study._replace(columns=self._row_of(rows[0], values))
            study, views = self._with_images(study, rows)
        except LookupError as error:
            return collector.reject(place, str(error), split or "train", study=Study(id, "", ()))
        return collector.add(
            place, study, views if any(views) or "view" in roles else (), known_gaps=self.OFFICIAL or bool(sections)
        )

    def _row_of(self, row: Row, values: Mapping[str, str]) -> dict[str, str]:
        """The large public tables' cells are kept only where context is wanted from them."""
        if self.OFFICIAL and not self.settings.context:
            return {}
        cells = dict(zip(self._columns.table.header, row.cells, strict=False))
        lacking = "indication" in self.settings.context and not names_column(cells, "indication", self.settings)
        if lacking and (indication := indication_of(values.get("report", "")[:MAX_CHARACTERS])):
            cells["indication"] = indication
        return cells

    def _with_images(self, study: Study, rows: Sequence[Row]) -> tuple[Study, list[str]]:
        if self._dicoms is not None:
            role = "accession" if "accession" in self._columns.roles else "study"
            return self._dicoms.claim(role, self._cell(rows[0], role), study)
        views: dict[str, str] = {}
        count = 0
        for row in rows:
            cells = ((row.cells[at], view) for at, view in self._columns.images.items() if row.cells[at] not in MISSING)
            named = [(name, view) for cell, view in cells for name in items(cell, ";|")]
            stated = [view_name(view) for view in items(self._cell(row, "view"), ";|,")]
            views.update(zip([name for name, _ in named], stated, strict=True) if len(stated) == len(named) else named)
            count += len(named)
        if not views or (len(views) < count and not self._labels.has_several_rows(rows)):
            raise LookupError(f"an image is listed twice, on lines {lines_of(rows)}" if views else "it names no image")
        return study._replace(patient=study.patient or study.id, images=tuple(views)), list(views.values())

    def _sections(self, values: Mapping[str, str]) -> Sections | None:
        """From their own columns. A section that has none is taken from the whole report."""
        if not (values.get("findings") or values.get("impression")) or sum(role in values for role in TEXT_ROLES) < 2:
            return None
        if "findings" in values and "impression" in values:
            return Sections(values["findings"], values["impression"])
        found = split_sections(values["report"][:MAX_CHARACTERS])
        return Sections(values.get("findings", found.findings), values.get("impression", found.impression))

    def _whole_report(self, values: Mapping[str, str]) -> str | None:
        text = next((values[role] for role in TEXT_ROLES if role in values), None)
        return text and self._collector.from_whole_report(text)

    def _cell(self, row: Row, role: str) -> str:
        at = self._columns.roles.get(role)
        return "" if at is None or row.cells[at] in MISSING else row.cells[at]

    def _dataset(self) -> Dataset:
        collector, columns, dicoms, labels = self._collector, self._columns, self._dicoms, self._labels
        if unused := [name for at in columns.free if at not in labels.places and (name := columns.table.header[at])]:
            advice = "" if labels.places else " To learn any of them, name it in data.labels."
            collector.notes.append(f"Columns that are not used: {', '.join(unused)}.{advice}")
        if dicoms is None and "patient" not in columns.roles and not self._patient_in_path:
            collector.notes.append("There is no patient column, so each study counts as another patient.")
        if dicoms:
            collector.gaps += {
                "DICOM studies with no row in the table": len(dicoms.unclaimed),
                NO_IMAGES: dicoms.other_objects,
            }
            for path in dicoms.unreadable:
                collector.reject("", f"{path} is not a whole DICOM image", "train")
        # A table that names its splits keeps them all; only a validation split is added where there is none.
        given = self._splits | ({"test"} if "split" in columns.roles and not self.OFFICIAL else set())
        dataset = collector.dataset("dicom" if dicoms else self.LAYOUT, given, labels.names)
        if dicoms:
            return replace(
                dataset, studies=tuple(map(dicoms.without_identifier, dataset.studies)), label_question=labels.question
            )
        return replace(self._with_boxes(dataset), label_question=labels.question)

    def _with_boxes(self, dataset: Dataset) -> Dataset:
        if not self._labels.boxes:
            return dataset
        if studies := with_boxes(dataset.studies, self._labels.boxes, self._box_scales()):
            return replace(dataset, studies=studies)
        note = (
            "Some boxes lie outside their images, so all are left out. Add the original image_width and image_height."
        )
        return replace(dataset, notes=(*dataset.notes, note))

    def _box_scales(self) -> dict[str, Size]:
        return self._labels.image_sizes()


class ImageTable(TableReader):
    """Only which images are of which study, whatever else the table holds."""

    def _table_labels(self, columns: Columns) -> TableLabels:
        for role in TEXT_ROLES:
            columns.roles.pop(role, None)
        return TableLabels(columns, LabelColumns(), self._collector)


def _tables_in(path: Path) -> list[Path]:
    files = (
        [file for file in sorted(path.glob("[!.~]*")) if not file.name.endswith(SIDE_TABLES)]
        if path.is_dir()
        else [path]
    )
    return [file for file in files if file.name.lower().endswith(tables.SUFFIXES)]
