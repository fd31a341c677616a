"""Every score of a classifier, for any weighting of the studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from thoraxrl.metrics.bootstrap import Estimates, mean_where_defined, ratio
from thoraxrl.metrics.ranking import average_precision, rank_groups, roc_auc, tally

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
class Predictions:
    """A classifier's outputs, each [studies, labels]."""

    probabilities: np.ndarray
    calls: np.ndarray
    q_gaps: np.ndarray

    @staticmethod
    def constant(prevalence: np.ndarray, studies: int) -> Predictions:
        """Calling everything present is the constant with the best F1."""
        probabilities = np.tile(prevalence, (studies, 1))
        return Predictions(probabilities, np.ones(probabilities.shape, bool), probabilities)

    def arguments(self, targets: np.ndarray) -> dict[str, np.ndarray]:
        """What a plug-in metric may ask for."""
        return {"probabilities": self.probabilities, "calls": self.calls, "targets": targets}

    def take(self, rows: Sequence[int] | np.ndarray) -> Predictions:
        return Predictions(*(part[rows] for part in vars(self).values()))


class LabelScores:
    """Each of `several` sets of answers is paired with the targets, and all the pairs are scored together."""

    def __init__(self, names: Sequence[str], several: Sequence[Predictions], targets: np.ndarray) -> None:
        studies = np.arange(len(targets))
        asked, answers = np.tile(studies, len(several)), (vars(each).values() for each in several)
        parts, self._labels = list(map(np.concatenate, zip(*answers, strict=True))), {}
        for column, name in enumerate(names):
            known = targets[asked, column] >= 0
            outputs = (part[known, column] for part in parts)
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

        summed = partial(tally, study=study, studies=studies)

        def ranking(scores: np.ndarray) -> list[csr_array]:
            return [summed(*rank_groups(scores, present), side) for side in (present, ~present)]

        bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1)
        self._by_probability, self._by_q = ranking(probabilities), ranking(q_gaps)
        self._confusion = summed(2 * present + calls, 4, np.ones(len(study)))
        self._errors = summed(bins, CALIBRATION_BINS, probabilities - present)
        self._squares = summed(np.zeros(len(study)), 1, (probabilities - present) ** 2)

    def __call__(self, weights: np.ndarray) -> Estimates:
        right_absent, false_alarms, misses, hits = self._confusion @ weights
        positives, negatives = hits + misses, right_absent + false_alarms
        ranked = [side @ weights for side in self._by_probability]
        return {
            "positives": positives,
            "auc": roc_auc(*ranked),
            "q_auc": roc_auc(*(side @ weights for side in self._by_q)),
            "average_precision": average_precision(*ranked),
            "sensitivity": ratio(hits, positives),
            "specificity": ratio(right_absent, negatives),
            "f1": ratio(2 * hits, (hits + false_alarms + positives) * (positives > 0)),
            "brier": ratio((self._squares @ weights)[0], positives + negatives),
            "calibration_error": ratio(np.abs(self._errors @ weights).sum(0), positives + negatives),
        }
