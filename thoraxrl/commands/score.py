"""`thoraxrl score`."""

from collections.abc import Sequence
from pathlib import Path

from thoraxrl.data.limits import MAX_WORDS
from thoraxrl.data.report_files import Report, reports_to_score
from thoraxrl.data.text import tokenise
from thoraxrl.errors import UserError, first_few
from thoraxrl.files import PathLike
from thoraxrl.metrics import java_meteor
from thoraxrl.metrics.reports import score_reports


def score(
    predictions: PathLike, references: PathLike, *, as_is: bool = False, meteor_1_5: bool = True
) -> dict[str, float | None]:
    """Score two files of reports: tables with `id` and `report`, COCO's JSON, or one report a line.

    `as_is` splits on white space and cleans nothing.
    """
    paths = [Path(path).expanduser() for path in (predictions, references)]
    files = list(map(reports_to_score, paths))
    if any(reports[0].id is None for reports in files):
        _drop_blank_lines(files[1], keeping=0)
        _drop_blank_lines(files[0], keeping=len(files[1]))  # The last prediction may be empty.
        _require_same_lines(paths, files)
    written, wanted = (_words_by_id(path, reports, as_is) for path, reports in zip(paths, files, strict=True))
    for path, table, other in ((predictions, written, wanted), (references, wanted, written)):
        if missing := [id for id in other if id not in table]:
            raise UserError(f"{path} has no report for these ids of the other table: {first_few(missing)}.")
    if blank := [id for id, words in wanted.items() if not words]:
        raise UserError(f"{references}: these references are empty: {first_few(blank)}.")
    reports, true_reports = ([table[id] for id in sorted(wanted)] for table in (written, wanted))
    java_scores = java_meteor.meteor_1_5([reports], true_reports) if meteor_1_5 else None
    return score_reports(reports, true_reports).corpus | ({"meteor_1_5": java_scores[0]} if java_scores else {})


def _drop_blank_lines(reports: list[Report], keeping: int) -> None:
    while len(reports) > keeping and not reports[-1].text:
        reports.pop()


def _require_same_lines(paths: Sequence[Path], files: Sequence[Sequence[Report]]) -> None:
    if with_ids := [path for path, reports in zip(paths, files, strict=True) if reports and reports[0].id is not None]:
        raise UserError(f"Only {with_ids[0]} has ids, so the reports cannot be paired. Give ids in both or in neither.")
    if len(files[0]) != len(files[1]):
        raise UserError(
            f"{paths[0]} has {len(files[0])} reports and {paths[1]} has {len(files[1])}. They pair by line."
        )


def _words_by_id(path: Path, reports: Sequence[Report], as_is: bool) -> dict[str, list[str]]:
    words: dict[str, list[str]] = {}
    for number, (place, stated, text) in enumerate(reports, start=1):
        if not (id := str(number) if stated is None else stated) or id in words:
            raise UserError(f"{path}, {place}: " + (f"the id '{id}' is used twice." if id else "the id is blank."))
        words[id] = text.split() if as_is else tokenise(text)
        if len(words[id]) > MAX_WORDS:
            raise UserError(f"{path}, {place}: the report has more than {MAX_WORDS:,} words.")
    return words
