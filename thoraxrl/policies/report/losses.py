"""The report writer's losses, as sums: the learner divides by a count taken over all learners."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

SMALL_ADVANTAGE = 0.05


def compute_advantages(rewards: np.ndarray, baseline: str) -> np.ndarray:
    """[studies, samples]. With the greedy baseline, the last column of `rewards` is the greedy report's."""
    if baseline == "greedy":
        return rewards[:, :-1] - rewards[:, -1:]
    # From pairwise differences, equal rewards give exactly 0. Adam would magnify any rounding left over.
    return (rewards[:, :, None] - rewards[:, None, :]).sum(-1) / (rewards.shape[1] - 1)


def normalise_advantages(advantages: np.ndarray) -> np.ndarray:
    """Otherwise the few studies whose samples differ in a finding drown those whose samples differ in wording."""
    return advantages / np.sqrt((advantages**2).mean(1, keepdims=True) + SMALL_ADVANTAGE**2)


def weighted_nll(logits: Tensor, tokens: Tensor, weights: Tensor, label_smoothing: float = 0) -> Tensor:
    """With advantages as the weights, its gradient is the policy gradient (equation 19)."""
    return (weights * F.cross_entropy(logits, tokens, reduction="none", label_smoothing=label_smoothing)).sum()
