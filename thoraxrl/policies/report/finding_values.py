"""Learning what it pays to state each finding: least-squares Q-learning, with one value function for each finding.

Policy gradient loses rare findings. Stating one at random is mostly wrong, so it is switched off for every study and
never tried again. A fitted value also says where it would pay.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

EXPLORATION_FLOOR = 0.005
MEMORY = 0.999  # An update's weight halves in 700 more, so the values follow a reward or a wording that changes.
SLOPE_RIDGE = 0.1  # A finding whose probability hardly varies gives no evidence of a slope.
STANDARD_ERRORS = 2


def choose_flips(probabilities: np.ndarray, count: int, generators: Sequence[np.random.Generator]) -> np.ndarray:
    """[studies, count]: distinct findings whose decision to reverse.

    Most are those in doubt, with a probability near a quarter, so that the line fits best where it crosses zero.
    """
    noise = np.stack([random.gumbel(size=probabilities.shape[1]) for random in generators])
    doubt = probabilities * (1 - probabilities) ** 3
    return np.argsort(-np.log(doubt + EXPLORATION_FLOOR) - noise, axis=1)[:, :count]


def regression_sums(flips: np.ndarray, probabilities: np.ndarray, gains: np.ndarray) -> Tensor:
    """[findings, 6]: Σ of 1, p, p², g, gp and g², where g is the reward with the finding minus the reward without."""
    p = np.take_along_axis(probabilities, flips, axis=1).astype(np.float64)
    sums = np.zeros((probabilities.shape[1], 6))
    np.add.at(sums, flips, np.stack([np.ones_like(p), p, p**2, gains, gains * p, gains**2], axis=-1))
    return torch.from_numpy(sums)


class ValueRegression(nn.Module):
    """The running fit. It is part of the RLModule, so that checkpoints hold it and models do not."""

    def __init__(self, findings: int) -> None:
        super().__init__()
        self.sums = nn.Buffer(torch.zeros(findings, 6, dtype=torch.float64))
        self.start = nn.Buffer(torch.zeros(findings, 2))

    def restart(self, values: Tensor) -> None:
        self.sums.zero_()
        self.start.copy_(values / values.abs().amax(1, keepdim=True).clamp(min=1e-12))

    def add(self, sums: Tensor) -> Tensor:
        """Returns the values [findings, 2]: the slope and the intercept of the gain against the probability."""
        self.sums.mul_(MEMORY).add_(sums.to(self.sums))
        count = self.sums[:, 0].clamp(min=1e-12)
        p, pp, g, gp, gg = self.sums[:, 1:].T / count
        slopes = (gp - g * p) / (pp - p**2 + SLOPE_RIDGE / count)
        fitted = torch.stack([slopes, g - slopes * p], dim=1)
        # The earlier decision stands until the evidence outweighs it, and for good if the reward is indifferent.
        doubt = STANDARD_ERRORS * (gg / count).sqrt()
        return torch.where(gg[:, None] > 0, fitted + doubt[:, None] * self.start, self.start).float()
