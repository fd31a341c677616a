"""`thoraxrl label`."""

from typing import Any

from thoraxrl.data.report_files import reports_to_label
from thoraxrl.data.studies import OBSERVATIONS
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike
from thoraxrl.metrics.findings.labeller import make_labeller, unread_message
from thoraxrl.stores.mirror import fetched


def label(table: PathLike, *, column: str | None = None, labeller: str = "rules") -> list[dict[str, Any]]:
    """CheXpert's observations in each report of a table, in its order: 1 present, 0 absent or -1 uncertain.

    A report that is empty, or in a language that the labeller does not read, gets a `problem` and no `labels`.
    """
    path, reader = fetched(table), make_labeller(labeller)
    reports = reports_to_label(path, column)
    texts = [report.text for report in reports]
    if not (read := reader.reads(texts)).any():
        raise UserError(f"{path}: {unread_message(len(texts), len(texts))}.")
    answers: list[dict[str, Any]] = []
    for number, (report, is_read, row) in enumerate(
        zip(reports, read, reader.labels(texts).tolist(), strict=True), start=1
    ):
        answers.append({"id": report.id or str(number)})
        if is_read and any(map(str.isalnum, report.text)):
            answers[-1]["labels"] = dict(zip(OBSERVATIONS, row, strict=True))
        else:
            cause = "is in a language that the labeller does not read" if report.text.strip(" .-") else "is empty"
            answers[-1]["problem"] = f"{path}, {report.place}: the report {cause}."
    return answers
