"""Scores for label predictions. A target is 1, 0, or negative where the label is to be ignored."""

from collections.abc import Iterable, Iterator

import numpy as np


def known_columns(scores: np.ndarray, targets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each label's scores and true-or-false targets, over the studies where it is known."""
    for label_scores, label_targets in zip(scores.T, targets.T, strict=True):
        known = label_targets >= 0
        yield label_scores[known], label_targets[known] > 0


def auc_per_label(scores: np.ndarray, targets: np.ndarray) -> list[float | None]:
    """Area under each ROC curve, ties counting half; None for a label with only one class."""
    return [_auc(*column) for column in known_columns(scores, targets)]


def f1_per_label(calls: np.ndarray, targets: np.ndarray) -> list[float | None]:
    """None for a label with no positives."""
    return [
        float(2 * (called & present).sum() / (called.sum() + present.sum())) if present.any() else None
        for called, present in known_columns(calls.astype(bool), targets)
    ]


def mean_of_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return float(np.mean(defined)) if defined else None


def _auc(scores: np.ndarray, present: np.ndarray) -> float | None:
    positives, negatives = scores[present], np.sort(scores[~present])
    if not (len(positives) and len(negatives)):
        return None
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.sum() / (2 * len(positives) * len(negatives)))
