"""`thoraxrl score`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thoraxrl.data.limits import MAX_WORDS
from thoraxrl.data.probability_files import holds_probabilities, read_scored_labels
from thoraxrl.data.report_files import Report, reports_to_score
from thoraxrl.data.text import tokenise
from thoraxrl.errors import UserError, first_few
from thoraxrl.evaluation.answers import summarise_labels, summarise_reports
from thoraxrl.files import PathLike
from thoraxrl.functions import PluginFunction
from thoraxrl.metrics import java_meteor
from thoraxrl.metrics.findings.labeller import Labeller, make_labeller
from thoraxrl.metrics.plugged_in import load_metrics
from thoraxrl.progress import warn
from thoraxrl.stores.mirror import fetched


def score(
    predictions: PathLike,
    references: PathLike,
    *,
    as_is: bool = False,
    meteor_1_5: bool = True,
    labeller: str = "rules",
    metrics: Sequence[str] | None = None,
) -> dict[str, Any]:
    """Score any system's answers beside their controls. Each score also stands at the top level of the result.

    Reports are in tables with `id` and `report`, in COCO's JSON, or one a line; `as_is` splits them on white space and
    cleans nothing. A classifier's table has `id`, and a column of probabilities for each label.
    """
    paths, plugged = [fetched(path) for path in (predictions, references)], load_metrics(metrics or (), {})
    if holds_probabilities(paths[0]):
        result = summarise_labels(read_scored_labels(*paths), plugged)
    else:
        result = _score_reports(paths, as_is, meteor_1_5, make_labeller(labeller), plugged)
    warn(*result["warnings"])
    return result["metrics"] | result


def _score_reports(
    paths: Sequence[Path], as_is: bool, meteor_1_5: bool, labeller: Labeller, metrics: Sequence[PluginFunction]
) -> dict[str, Any]:
    files = list(map(reports_to_score, paths))
    if any(reports[0].id is None for reports in files):
        _drop_blank_lines(files[1], keeping=0)
        _drop_blank_lines(files[0], keeping=len(files[1]))  # The last prediction may be empty.
        _require_same_lines(paths, files)
    written, wanted = (_by_id(path, reports, as_is) for path, reports in zip(paths, files, strict=True))
    for path, table, other in ((paths[0], written, wanted), (paths[1], wanted, written)):
        if missing := [id for id in other if id not in table]:
            raise UserError(f"{path} has no report for these ids of the other table: {first_few(missing)}.")
    if blank := [id for id, (words, _) in wanted.items() if not words]:
        raise UserError(f"{paths[1]}: these references are empty: {first_few(blank)}.")
    ids = sorted(wanted)
    words = [written[id][0] for id in ids], [wanted[id][0] for id in ids]
    texts = [written[id][1].text for id in ids], [wanted[id][1].text for id in ids]
    rows = [{**written[id][1].cells, **wanted[id][1].cells, "study": id} for id in ids]
    result = summarise_reports(words, texts, rows, labeller, metrics)
    if java_scores := java_meteor.meteor_1_5([words[0]], words[1]) if meteor_1_5 else None:
        result["metrics"]["meteor_1_5"] = java_scores[0]
    return result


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


def _by_id(path: Path, reports: Sequence[Report], as_is: bool) -> dict[str, tuple[list[str], Report]]:
    """Each report's words, and the report."""
    found: dict[str, tuple[list[str], Report]] = {}
    for number, report in enumerate(reports, start=1):
        place = f"{path}, {report.place}"
        if not (id := str(number) if report.id is None else report.id) or id in found:
            raise UserError(f"{place}: " + (f"the id '{id}' is used twice." if id else "the id is blank."))
        if len(words := report.text.split() if as_is else tokenise(report.text)) > MAX_WORDS:
            raise UserError(f"{place}: the report has more than {MAX_WORDS:,} words.")
        found[id] = words, report
    return found
