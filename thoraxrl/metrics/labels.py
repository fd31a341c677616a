"""Scores for label predictions. A target is 1, 0, or negative where the label is to be ignored."""

from collections.abc import Iterable, Iterator

import numpy as np

from thoraxrl.metrics.ranking import class_counts, roc_auc


def known_columns(scores: np.ndarray, targets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each label's scores and true-or-false targets, over the studies where it is known."""
    for label_scores, label_targets in zip(scores.T, targets.T, strict=True):
        known = label_targets >= 0
        yield label_scores[known], label_targets[known] > 0


def auc_per_label(scores: np.ndarray, targets: np.ndarray) -> list[float | None]:
    """Area under each ROC curve, ties counting half; None for a label with only one class."""
    areas = (float(roc_auc(*class_counts(*column))) for column in known_columns(scores, targets))
    return [None if np.isnan(area) else area for area in areas]


def f1_per_label(calls: np.ndarray, targets: np.ndarray) -> list[float | None]:
    """None for a label with no positives."""
    return [
        float(2 * (called & present).sum() / (called.sum() + present.sum())) if present.any() else None
        for called, present in known_columns(calls.astype(bool), targets)
    ]


def mean_of_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def prevalence(targets: np.ndarray) -> np.ndarray:
    """[labels], among the studies for which each is known."""
    return (targets > 0).sum(0) / np.maximum((targets >= 0).sum(0), 1)
