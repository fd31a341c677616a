"""MIMIC-CXR-JPG: its split, metadata and label tables, and the report files of MIMIC-CXR."""

from collections import defaultdict
from pathlib import Path
from typing import Literal

from thoraxrl.data.cells import SPLIT_NAMES, identifier, view_name
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.sections import indication_of, split_sections
from thoraxrl.data.studies import OBSERVATIONS, Dataset, Study
from thoraxrl.data.tables import Row, read_columns
from thoraxrl.errors import UserError
from thoraxrl.files import read_text

REPORT_FOLDERS = (".", "mimic-cxr-reports")


class MimicReader(Reader):
    TABLE_NAMES = ("mimic-cxr-2.0.0-split.csv.gz", "mimic-cxr-2.0.0-split.csv")
    OFFICIAL = True

    def __init__(self, reports: str | None = None, labels: Literal["chexpert", "negbio"] = "chexpert") -> None:
        """`reports` is the folder that the reports were unpacked into, if that is elsewhere."""
        if labels not in ("chexpert", "negbio"):
            raise UserError("data.options.labels is chexpert or negbio.")
        if reports and not Path(reports, "files").is_dir():
            raise UserError(f"data.options.reports: {reports} has no folder called files.")
        self._reports, self._labeller = reports, labels

    def read(self, path: Path) -> Dataset:
        table = self.table(path)
        folder, collector, studies = table.parent, StudyCollector(table, self.settings), defaultdict(list)
        for line, (image, study, patient, name) in read_columns(table, ("dicom_id", "study_id", "subject_id", "split")):
            studies[identifier(patient), identifier(study), name].append((line, image))
        views = {image: view for _, (image, view) in _rows(folder, "metadata", ("dicom_id", "ViewPosition"))}
        dates = _dates(folder) if "earlier_report" in self.settings.context else {}
        labelled = {identifier(row.cells[0]): row for row in _rows(folder, self._labeller, ("study_id", *OBSERVATIONS))}
        roots = [Path(self._reports)] if self._reports else [folder / name for name in REPORT_FOLDERS]
        reports = next((root for root in roots if any(root.glob("files/p*/p*/s*.txt"))), None)
        for (patient, study, split_name), rows in studies.items():
            place, stem = f"line {rows[0][0]}", f"files/p{patient[:2]}/p{patient}/s{study}"
            if (split := SPLIT_NAMES.get(split_name.lower())) is None:
                collector.reject(place, f"'{split_name}' is not a split", "train")
                continue
            labels = None
            if study in labelled:
                cells = dict(zip(OBSERVATIONS, labelled[study].cells[1:], strict=True))
                labels = collector.labels(f"{place} (line {labelled[study].line} of the labels)", cells, split)
            elif labelled:
                collector.gaps["studies with no labels"] += 1
            columns = {"date": min(dates.get(image, "") for _, image in rows)} if dates else {}
            try:
                text = read_text(reports / f"{stem}.txt") if reports else None
                report = None if text is None else collector.report(*_sections(text))
                columns |= {"indication": indication_of(text)} if text and "indication" in self.settings.context else {}
            except UserError as error:
                collector.reject(place, f"the report cannot be read: {error}", split, "report")
                report = None
            images = tuple(f"{stem}/{image}.jpg" for _, image in rows)
            positions = [view_name(views.get(image, "")) for _, image in rows] if views else ()
            found = Study(f"s{study}", patient, images, split, report, labels, columns=columns)
            collector.add(place, found, positions, known_gaps=True)
        return collector.dataset("mimic-cxr", SPLIT_NAMES.values(), OBSERVATIONS if labelled else ())


def _rows(folder: Path, name: str, columns: tuple[str, ...]) -> list[Row]:
    files = sorted(folder.glob(f"mimic-cxr-2.0.0-{name}.csv*"))
    return read_columns(files[0], columns) if files else []


def _dates(folder: Path) -> dict[str, str]:
    """By image. The table stores times as numbers, so those before ten have lost their first zero."""
    rows = _rows(folder, "metadata", ("dicom_id", "StudyDate", "StudyTime"))
    return {image: day and f"{identifier(day)}T{time.partition('.')[0]:0>6}" for _, (image, day, time) in rows}


def _sections(report: str) -> list[str]:
    """The findings and the impression, without the line breaks of the report's 80 columns."""
    return [" ".join(text.split()) for text in split_sections(report)]
