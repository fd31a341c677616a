"""The classifier's losses, for each study, agent and label."""

import torch
import torch.nn.functional as F
from torch import Tensor

from thoraxrl.agents.classifier.network import MAIN


def asymmetric_loss(logits: Tensor, present: Tensor, focus_positive: float, focus_negative: float) -> Tensor:
    """Cross-entropy that fades as a label is got right, at one pace for present and another for absent."""
    toward_truth = torch.where(present, logits, -logits)
    focus = torch.where(present, focus_positive, focus_negative)
    return -F.logsigmoid(toward_truth) * (focus * F.logsigmoid(-toward_truth)).exp()


def prior_loss(logits: Tensor, present: Tensor) -> Tensor:
    """[studies, labels]: binary cross-entropy, summed over the prior agents of `logits` [studies, agents, labels]."""
    return asymmetric_loss(logits[:, MAIN + 1 :], present[:, None], 0.0, 0.0).sum(1)


def temporal_difference_loss(
    q_values: Tensor, calls: Tensor, rewards: Tensor, next_values: Tensor, discount: float, q_logits: bool = False
) -> Tensor:
    """The one-step error of the call that was made. Either form is least where Q is the mean of its targets.

    With `q_logits`, the rewards run from 0 to 1, and a Q-value is the logit of (1 - discount) times the return.
    """
    value_of_call = q_values.gather(-1, calls[..., None])[..., 0]
    if q_logits:
        targets = rewards.lerp(next_values.sigmoid(), discount)
        return F.binary_cross_entropy_with_logits(value_of_call, targets, reduction="none")
    return (rewards + discount * next_values - value_of_call) ** 2 / 2
