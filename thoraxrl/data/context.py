"""What a radiologist knows before looking: why the study was asked for, and the patient's earlier report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from thoraxrl.data.cells import MISSING
from thoraxrl.data.dates import Period, periods
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import Dataset, Study, find_column
from thoraxrl.data.text import as_typed
from thoraxrl.errors import UserError

USUAL_NAMES = {
    "indication": "indication indications clinicalindication reasonforexam reasonforstudy clinicalhistory "
    "sectionclinicalhistory clinicalinformation history",
    "earlier_report": "earlierreport priorreport previousreport",
    "date": "studydatetime studydate examdate date datetime acquisitiondate patientreportdateorder",
}


def with_context(dataset: Dataset, settings: DataSettings) -> Dataset:
    """Fills in each study's `context` with what `data.context` asks for."""
    if not settings.context:
        return dataset
    studies, texts = dataset.studies, {}
    for role in settings.context:
        found = column_of(studies, role, settings)
        if found is None and role == "earlier_report":
            found = _earlier_reports(dataset, settings)
        if found is None:
            raise UserError(
                f"{dataset.source} has no indications. Name their column with data.columns.indication=NAME."
            )
        texts[role] = list(map(as_context, found))
    own = (dict(zip(texts, row, strict=True)) for row in zip(*texts.values(), strict=True))
    studies = tuple(study._replace(context=context) for study, context in zip(studies, own, strict=True))
    counts = ", ".join(f"{role} for {sum(map(bool, found))}" for role, found in texts.items())
    return replace(dataset, studies=studies, notes=(*dataset.notes, f"Context: {counts} of {len(studies)} studies."))


def names_column(header: Iterable[str], role: str, settings: DataSettings) -> str | None:
    names = [name for own, name in settings.columns.items() if own == role] or USUAL_NAMES[role].split()
    return find_column(header, names)


def column_of(studies: Sequence[Study], role: str, settings: DataSettings) -> list[str] | None:
    if (name := names_column(sorted({name for study in studies for name in study.columns}), role, settings)) is None:
        return None
    cells = (study.columns.get(name) for study in studies)
    return ["" if cell is None or str(cell) in MISSING else str(cell) for cell in cells]


def _earlier_reports(dataset: Dataset, settings: DataSettings) -> list[str]:
    """That of the patient's last study which surely came before, in the same split."""
    if (dates := column_of(dataset.studies, "date", settings)) is None:
        raise UserError(
            f"{dataset.source} does not say which study is the earlier. Name a column of dates or visit numbers with "
            "data.columns.date=NAME, or one of earlier reports with data.columns.earlier_report=NAME."
        )
    try:
        period_of = periods(sorted({*dates} - {""}))
    except ValueError as error:
        raise UserError(f"{dataset.source}: {error}.") from None
    records: dict[tuple[str, str], list[tuple[Period, int]]] = defaultdict(list)
    for number, (study, date) in enumerate(zip(dataset.studies, dates, strict=True)):
        records[study.patient, study.split] += [(period_of[date], number)] if date else []
    earlier = [""] * len(dates)
    for own in records.values():
        over = sorted((end, report) for (_, end), number in own if (report := dataset.studies[number].report))[::-1]
        last = ""
        for (start, _), number in sorted(own):
            while over and over[-1][0] < start:
                last = over.pop()[1]
            earlier[number] = last
    return earlier


def as_context(text: str) -> str:
    """On one line, and with no invisible characters."""
    return " ".join(as_typed(text).split())
