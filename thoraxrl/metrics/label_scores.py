"""Every score of a classifier, for any weighting of the studies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from thoraxrl.metrics.bootstrap import Estimates, mean_where_defined, ratio

CALIBRATION_BINS = 10
MEANS = {
    "mean_auc": "auc",
    "q_mean_auc": "q_auc",
    "mean_average_precision": "average_precision",
    "mean_f1": "f1",
    "mean_brier": "brier",
    "mean_calibration_error": "calibration_error",
}


@dataclass(frozen=True)
class Answers:
    """A classifier's outputs, each [studies, labels]."""

    probabilities: np.ndarray
    calls: np.ndarray
    q_gaps: np.ndarray


class LabelScores:
    """Each of the `deals` pairs every study's targets with some study's answers; by default, with its own."""

    def __init__(
        self, names: Sequence[str], answers: Answers, targets: np.ndarray, deals: Sequence[np.ndarray] = ()
    ) -> None:
        studies = np.arange(len(targets))
        answered, asked = np.concatenate(deals or [studies]), np.tile(studies, len(deals) or 1)
        self._labels = {}
        for column, name in enumerate(names):
            known = targets[asked, column] >= 0
            outputs = (part[answered[known], column] for part in (answers.probabilities, answers.calls, answers.q_gaps))
            self._labels[name] = _OneLabel(asked[known], len(studies), targets[asked[known], column] > 0, *outputs)

    def __call__(self, weights: np.ndarray) -> Estimates:
        by_study = np.ascontiguousarray(weights.T)
        each = {f"{name}/{key}": v for name, label in self._labels.items() for key, v in label(by_study).items()}
        means = {mean: [each[f"{name}/{key}"] for name in self._labels] for mean, key in MEANS.items()}
        return {mean: mean_where_defined(columns) for mean, columns in means.items()} | each


class _OneLabel:
    """Sparse matrices turn the studies' weights into the sums that each score needs."""

    def __init__(self, study: np.ndarray, studies: int, present: np.ndarray, *outputs: np.ndarray) -> None:
        probabilities, calls, q_gaps = outputs

        def tally(groups: np.ndarray, count: int, values: np.ndarray) -> csr_array:
            return csr_array((values.astype(float), (groups.astype(int), study)), shape=(count, studies))

        def ranking(scores: np.ndarray) -> tuple[csr_array, csr_array]:
            # Only the positives' scores are thresholds: the negatives between two of them count as one group.
            levels = np.unique(scores[present])
            groups = (
                2 * len(levels) - np.searchsorted(levels, scores, "left") - np.searchsorted(levels, scores, "right")
            )
            return tally(groups, 2 * len(levels) + 1, present), tally(groups, 2 * len(levels) + 1, ~present)

        bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1)
        self._by_probability, self._by_q = ranking(probabilities), ranking(q_gaps)
        self._confusion = tally(2 * present + calls, 4, np.ones(len(study)))
        self._errors = tally(bins, CALIBRATION_BINS, probabilities - present)
        self._squares = tally(np.zeros(len(study)), 1, (probabilities - present) ** 2)

    def __call__(self, weights: np.ndarray) -> Estimates:
        right_absent, false_alarms, misses, hits = self._confusion @ weights
        positives, negatives = hits + misses, right_absent + false_alarms
        auc, average_precision = _ranking_scores(self._by_probability, weights)
        return {
            "positives": positives,
            "auc": auc,
            "q_auc": _ranking_scores(self._by_q, weights)[0],
            "average_precision": average_precision,
            "sensitivity": ratio(hits, positives),
            "specificity": ratio(right_absent, negatives),
            "f1": ratio(2 * hits, (hits + false_alarms + positives) * (positives > 0)),
            "brier": ratio((self._squares @ weights)[0], positives + negatives),
            "calibration_error": ratio(np.abs(self._errors @ weights).sum(0), positives + negatives),
        }


def _ranking_scores(groups: tuple[csr_array, csr_array], weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """AUC and average precision, from the weight of each class in each group, highest score first."""
    positives, negatives = (tally @ weights for tally in groups)
    found, alarms = positives.cumsum(0), negatives.cumsum(0)
    auc = ratio((negatives * (found - positives / 2)).sum(0), found[-1] * alarms[-1])
    return auc, ratio((positives * found / np.maximum(found + alarms, 1e-12)).sum(0), found[-1])
