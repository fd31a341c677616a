"""Log-probabilities of reports. Losses are sums: the learner divides by a count taken over all learners."""

import torch.nn.functional as F
from torch import Tensor


def weighted_nll(logits: Tensor, tokens: Tensor, weights: Tensor, label_smoothing: float = 0) -> Tensor:
    return (weights * F.cross_entropy(logits, tokens, reduction="none", label_smoothing=label_smoothing)).sum()


def entropy_of(log_probabilities: Tensor) -> Tensor:
    """Over the last axis. Forbidden tokens, at minus infinity, add nothing to it or to its gradient."""
    return -(log_probabilities.exp() * log_probabilities.masked_fill(log_probabilities.isneginf(), 0)).sum(-1)
