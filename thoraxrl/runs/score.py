"""`thoraxrl score`."""

from pathlib import Path

from thoraxrl.data.limits import MAX_WORDS
from thoraxrl.data.tables import read_columns
from thoraxrl.data.text import tokenise
from thoraxrl.errors import UserError, first_few
from thoraxrl.files import PathLike
from thoraxrl.metrics import java_meteor
from thoraxrl.metrics.reports import score_reports


def score(
    predictions: PathLike, references: PathLike, *, as_is: bool = False, meteor_1_5: bool = True
) -> dict[str, float | None]:
    """Score two tables with `id` and `report` columns. `as_is` splits on white space and cleans nothing."""
    written, wanted = (_read_reports(Path(path).expanduser(), as_is) for path in (predictions, references))
    for path, table, other in ((predictions, written, wanted), (references, wanted, written)):
        if missing := [id for id in other if id not in table]:
            raise UserError(f"{path} has no report for these ids of the other table: {first_few(missing)}.")
    if blank := [id for id, words in wanted.items() if not words]:
        raise UserError(f"{references}: these references are empty: {first_few(blank)}.")
    reports, true_reports = ([table[id] for id in sorted(wanted)] for table in (written, wanted))
    java_scores = java_meteor.meteor_1_5([reports], true_reports) if meteor_1_5 else None
    return score_reports(reports, true_reports).corpus | ({"meteor_1_5": java_scores[0]} if java_scores else {})


def _read_reports(path: Path, as_is: bool) -> dict[str, list[str]]:
    reports: dict[str, list[str]] = {}
    for line, (id, report) in read_columns(path, ("id", "report")):
        if not id or id in reports:
            raise UserError(f"{path}, line {line}: " + (f"the id '{id}' is used twice." if id else "the id is blank."))
        reports[id] = report.split() if as_is else tokenise(report)
        if len(reports[id]) > MAX_WORDS:
            raise UserError(f"{path}, line {line}: the report has more than {MAX_WORDS:,} words.")
    if not reports:
        raise UserError(f"{path} has no reports.")
    return reports
