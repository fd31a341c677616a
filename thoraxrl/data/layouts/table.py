"""A user's own table: images, and a report, labels or both."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from thoraxrl.data import tables
from thoraxrl.data.cells import SPLIT_NAMES, age_in_years, identifier, items, sex_name, view_name, without_zero_decimals
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.columns import Columns
from thoraxrl.data.layouts.dicom_folder import DicomFolder
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import PRESENT, SPLITS, Dataset, Study, name_key
from thoraxrl.data.tables import Row
from thoraxrl.errors import UserError, first_few, suggest

NOTHING_FOUND = ("nofinding", "nofindings", "normal", "none")


class TableReader(Reader):
    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_tables_in(path))

    def read(self, path: Path) -> Dataset:
        found = _tables_in(path) if path.is_dir() else [path]
        if len(found) != 1:
            raise UserError(
                f"{path} holds {len(found)} tables. Name the one to read: {first_few([f.name for f in found])}."
            )
        self._columns = columns = Columns(found[0], self.settings)
        self._collector = collector = StudyCollector(found[0], self.settings)
        self._spellings = {name_key(columns.table.header[at]): columns.table.header[at] for at in columns.flags}
        self._splits = {"train"} if "split" not in columns.roles else set()
        self._dicoms = None if columns.images else DicomFolder(collector.root)
        if self._dicoms is not None and not len(self._dicoms):
            raise UserError(
                f"{found[0]} has no column of images, and {collector.root} holds no DICOM files to join it to. "
                "Name the column with data.columns.image=NAME, or the folder with data.images=FOLDER."
            )
        studies = defaultdict(list)
        for row in columns.table.rows:
            studies[self._study_key(row)].append(row)
        self._repeated_ids = len({key[1] for key in studies}) < len(studies)
        for (_, id), rows in studies.items():
            self._add(id, rows)
        return self._dataset()

    def _study_key(self, row: Row) -> tuple[str, str]:
        """Some tables number each patient's studies from 1."""
        number = self._cell(row, "accession") or without_zero_decimals(self._cell(row, "study"))
        first_image = next((row.cells[at].replace("\\", "/") for at in self._columns.images if row.cells[at]), "")
        return identifier(self._cell(row, "patient")), number or first_image or f"line {row.line}"

    def _add(self, id: str, rows: Sequence[Row]) -> None:
        place, roles, collector = f"line {rows[0].line}", self._columns.roles, self._collector
        split_name = self._cell(rows[0], "split") if "split" in roles else "train"
        split = SPLIT_NAMES.get(name_key(split_name), "train")
        try:
            if name_key(split_name) not in SPLIT_NAMES:
                raise LookupError(f"'{split_name}' is not a split. {suggest(split_name, SPLITS)}")
            self._splits.add(split)
            values = {
                role: self._agreed(rows, at) for role, at in roles.items() if role not in ("image", "view", "study")
            }
            if values.get("patient") == "":
                raise LookupError("the patient is blank")
            patient = identifier(values.get("patient", ""))
            study = Study(
                f"{patient}/{id}" if self._repeated_ids else id,
                patient,
                (),
                split,
                self._report(values),
                self._labels(place, rows, values, split),
                sex=sex_name(values.get("sex", "")),
                age=age_in_years(values.get("age", "")),
            )
            study, views = self._with_images(study, rows)
        except LookupError as error:
            return collector.reject(place, str(error), split, study=Study(id, "", ()))
        return collector.add(place, study, views if any(views) or "view" in roles else ())

    def _with_images(self, study: Study, rows: Sequence[Row]) -> tuple[Study, list[str]]:
        if self._dicoms is not None:
            role = "accession" if "accession" in self._columns.roles else "study"
            return self._dicoms.claim(role, self._cell(rows[0], role), study)
        images, views = [], []
        for row in rows:
            named = [(name, view) for at, view in self._columns.images.items() for name in items(row.cells[at], ";|")]
            stated = [view_name(view) for view in items(self._cell(row, "view"), ";|,")]
            images += [name for name, _ in named]
            views += stated if len(stated) == len(named) else [view for _, view in named]
        if not images or len({*images}) < len(images):
            raise LookupError(f"an image is listed twice, on lines {_lines(rows)}" if images else "it names no image")
        return study._replace(patient=study.patient or study.id, images=tuple(images)), views

    def _report(self, values: dict[str, str]) -> str | None:
        if "findings" in values and "impression" in values and "report" not in values:
            return self._collector.report(values["findings"], values["impression"])
        return next((values[role] for role in ("report", "findings", "impression") if role in values), None)

    def _labels(self, place: str, rows: Sequence[Row], values: dict[str, str], split: str) -> dict[str, int] | None:
        if "labels" in values:
            names = [name for name in items(values["labels"], "|;,") if name_key(name) not in NOTHING_FOUND]
            return {self._spellings.setdefault(name_key(name), name): PRESENT for name in names}
        cells = {self._columns.table.header[at]: self._agreed(rows, at) for at in self._columns.flags}
        return self._collector.labels(place, cells, split) if cells else None

    def _agreed(self, rows: Sequence[Row], at: int) -> str:
        """A study's value may stand on each of its rows, or on one only."""
        values = {row.cells[at].casefold(): row.cells[at] for row in rows if row.cells[at]}
        if len(values) > 1 and len(set(map(identifier, values))) > 1:
            raise LookupError(
                f"lines {_lines(rows)} are of one study, and differ under {self._columns.table.header[at]}"
            )
        return next(iter(values.values()), "")

    def _cell(self, row: Row, role: str) -> str:
        return row.cells[self._columns.roles[role]] if role in self._columns.roles else ""

    def _dataset(self) -> Dataset:
        collector, columns, dicoms = self._collector, self._columns, self._dicoms
        if columns.unused:
            collector.notes.append(f"Columns that are not used: {', '.join(columns.unused)}.")
        if dicoms is None and "patient" not in columns.roles:
            collector.notes.append("There is no patient column, so each study counts as another patient.")
        if dicoms and dicoms.unclaimed:
            collector.gaps["DICOM studies with no row in the table"] = len(dicoms.unclaimed)
        for path in dicoms.unreadable if dicoms else ():
            collector.reject("", f"{path} is not a whole DICOM image", "train")
        names = list(self._spellings.values()) if columns.flags else sorted(self._spellings.values(), key=str.casefold)
        # A table that names its splits keeps them all; only a validation split is added where there is none.
        given = self._splits | ({"test"} if "split" in columns.roles else set())
        dataset = collector.dataset("dicom" if dicoms else "table", given, names)
        return replace(dataset, studies=tuple(map(dicoms.without_identifier, dataset.studies))) if dicoms else dataset


def _tables_in(path: Path) -> list[Path]:
    files = sorted(path.glob("[!.~]*")) if path.is_dir() else [path]
    return [file for file in files if file.name.lower().endswith(tables.SUFFIXES)]


def _lines(rows: Sequence[Row]) -> str:
    return first_few([str(row.line) for row in rows])
