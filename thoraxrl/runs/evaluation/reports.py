"""Scoring a report writer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from thoraxrl.data.references import make_reference, training_vocabulary
from thoraxrl.data.settings import Protocol, TextSettings
from thoraxrl.data.tables import write_table
from thoraxrl.data.text import readable, tokenise
from thoraxrl.errors import UserError
from thoraxrl.metrics.reports import Reports, score_reports
from thoraxrl.policies.report.task import ReportTask, WrittenReport


def evaluate_reports(
    task: ReportTask, records: Sequence[WrittenReport], protocol: Protocol | None, output: Path
) -> dict[str, Any]:
    protocol = protocol or task.recipe.text.protocol
    reports, references = _under_protocol(task, records, protocol)
    scores = score_reports(reports, references)
    ids = [record.study for record in records]
    for name, texts in (("predictions", reports), ("references", references)):
        write_table(output / f"{name}.csv", ("id", "report"), zip(ids, map(" ".join, texts), strict=True))
    write_table(output / "studies.csv", ("id", *scores.each), zip(ids, *scores.each.values(), strict=True))
    return {"protocol": protocol, "metrics": {**scores.corpus, "distinct_reports": len(set(map(tuple, reports)))}}


def _under_protocol(task: ReportTask, records: Sequence[WrittenReport], protocol: Protocol) -> tuple[Reports, Reports]:
    """Under another protocol than its own, the model's readable report is cleaned like any other."""
    if protocol == task.recipe.text.protocol:
        return [record.words for record in records], [record.reference for record in records]
    if task.dataset is None:
        raise UserError(f"The {protocol} protocol needs a data set, and {task.env_id} has none.")
    text = TextSettings.parse({"protocol": protocol})
    vocabulary = training_vocabulary(task.dataset, text)
    return (
        [tokenise(readable(record.words), protocol) if record.words else [] for record in records],
        [make_reference(record.original, text, vocabulary).words for record in records],
    )
