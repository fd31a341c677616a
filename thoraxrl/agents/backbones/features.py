"""Pooling a grid of features, and standardising it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def pooled(features: Tensor, side: int) -> Tensor:
    """[views, rows, columns, channels], averaged down to at most `side` rows and columns."""
    size = min(side, features.shape[1]), min(side, features.shape[2])
    return F.adaptive_avg_pool2d(features.permute(0, 3, 1, 2), size).permute(0, 2, 3, 1)


class Standardiser(nn.Module):
    """Subtracts the mean at each place. Radiographs are much alike, so it would drown what differs."""

    def __init__(self, rows: int, columns: int, channels: int) -> None:
        super().__init__()
        self.usual = nn.Buffer(torch.zeros(rows, columns, channels))
        self.spread = nn.Buffer(torch.ones(channels))

    @property
    def measured(self) -> bool:
        return bool(self.usual.any())

    def measure(self, features: Tensor) -> None:
        variance, usual = torch.var_mean(features.float(), dim=0, correction=0)
        variance = variance.mean((0, 1))
        self.usual.copy_(usual)
        # The floor keeps a channel that was all but silent in the sample from being blown up.
        self.spread.copy_((variance + 1e-3 * variance.mean() + 1e-8).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        """They may be the first channels only."""
        channels = features.shape[-1]
        return (features - self.usual[..., :channels]) / self.spread[:channels]
