"""Any system's answers beside the two controls, with no run to go by."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thoraxrl.data.cells import identifier
from thoraxrl.data.layouts.columns import USUAL_NAMES
from thoraxrl.data.probability_files import ScoredLabels
from thoraxrl.data.studies import find_column
from thoraxrl.data.text import readable
from thoraxrl.evaluation.summary import DECIDING_FOR_REPORTS, summarise
from thoraxrl.functions import PluginFunction, by_column, report_arguments
from thoraxrl.metrics.bootstrap import Estimates, System, resample, shuffles
from thoraxrl.metrics.constant import best_constant_report
from thoraxrl.metrics.findings.labeller import Labeller, unread_message
from thoraxrl.metrics.label_scores import LabelScores, Predictions
from thoraxrl.metrics.labels import prevalence
from thoraxrl.metrics.plugged_in import with_metrics
from thoraxrl.metrics.reports import Reports, ReportScores, score_with_findings

CALLED_ABOVE = 0.5

Rows = Sequence[Mapping[str, Any]]


def summarise_reports(
    words: tuple[Reports, Reports],
    texts: tuple[Sequence[str], Sequence[str]],
    rows: Rows,
    labeller: Labeller,
    metrics: Sequence[PluginFunction],
) -> dict[str, Any]:
    """Each pair is the system's reports and then the references. The constant report is fitted to those."""
    (reports, references), (written, originals), patients = words, texts, _patients(rows)
    constant, permutations = best_constant_report(references, references), shuffles(patients)

    def system(several: Sequence[Reports], as_text: Sequence[str]) -> System:
        scores = ReportScores.mean([score_with_findings(each, references, originals, labeller) for each in several])
        return with_metrics(scores, metrics, report_arguments(as_text, originals, rows))

    systems = {
        "model": system([reports], written),
        "constant": system([[constant] * len(rows)], [readable(constant)] * len(rows)),
        "shuffled": system(
            [[reports[n] for n in each] for each in permutations], [written[n] for n in permutations[0]]
        ),
    }
    unread = int((~labeller.reads(originals)).sum())
    return {
        **_counts(patients),
        **summarise(resample(patients, systems), DECIDING_FOR_REPORTS, "f1"),
        "constant_report": readable(constant),
        "warnings": [f"{unread_message(unread, len(rows))}. The finding scores leave them out."] * (unread > 0),
    }


def summarise_labels(scored: ScoredLabels, metrics: Sequence[PluginFunction]) -> dict[str, Any]:
    """No threshold is fitted, since it would be fitted to the studies that are scored."""
    names, probabilities, targets, rows, unscored = scored
    patients, answers = _patients(rows), Predictions(probabilities, probabilities >= CALLED_ABOVE, probabilities)

    def system(several: Sequence[Predictions]) -> System:
        scores = LabelScores(names, several, targets)

        def without_q_head(weights: np.ndarray) -> Estimates:
            return {key: each for key, each in scores(weights).items() if not key.endswith(("q_mean_auc", "/q_auc"))}

        return with_metrics(without_q_head, metrics, by_column(rows) | several[0].arguments(targets))

    systems = {
        "model": system([answers]),
        "constant": system([Predictions.constant(prevalence(targets), len(rows))]),
        "shuffled": system(list(map(answers.take, shuffles(patients)))),
    }
    result = summarise(resample(patients, systems), ["mean_auc"], "auc")
    return {**_counts(patients), **result, "labels_not_in_data": unscored, "warnings": []}


def _patients(rows: Rows) -> list[str]:
    """With no patient column, each study counts as another patient."""
    column = find_column(rows[0], USUAL_NAMES["patient"].split())
    return [identifier(row.get(column or "") or "") or f"study {row['study']}" for row in rows]


def _counts(patients: Sequence[str]) -> dict[str, int]:
    return {"studies": len(patients), "patients": len({*patients})}
