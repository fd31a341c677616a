"""The ROC curve, its area and average precision, for any weighting of the studies."""

import numpy as np
from scipy.sparse import csr_array

from thoraxrl.metrics.bootstrap import ratio


def tally(groups: np.ndarray, count: int, values: np.ndarray, study: np.ndarray, studies: int) -> csr_array:
    """[count, studies]. Times the studies' weights, it gives the weighted sum of `values` in each group."""
    return csr_array((values.astype(float), (groups.astype(int), study)), shape=(count, studies))


def rank_groups(scores: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, int]:
    """Each score's group, from the highest down, and the number of groups.

    Only the positives' scores are thresholds, so the negatives between two of them are one group.
    """
    levels = np.unique(scores[present])
    below = np.searchsorted(levels, scores, "left") + np.searchsorted(levels, scores, "right")
    return 2 * len(levels) - below, 2 * len(levels) + 1


def class_counts(scores: np.ndarray, present: np.ndarray) -> list[np.ndarray]:
    """The positives and the negatives in each group, where every study counts once."""
    groups, count = rank_groups(scores, present)
    return [np.bincount(groups, side, count) for side in (present, ~present)]


def roc_auc(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    """From each class's weight in each group, [groups, ...]. Ties count half. NaN with only one class."""
    found = positives.cumsum(0)
    return ratio((negatives * (found - positives / 2)).sum(0), found[-1] * negatives.sum(0))


def average_precision(positives: np.ndarray, negatives: np.ndarray) -> np.ndarray:
    found, alarms = positives.cumsum(0), negatives.cumsum(0)
    return ratio((positives * found / np.maximum(found + alarms, 1e-12)).sum(0), found[-1])
