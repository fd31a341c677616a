"""Reading findings straight from regions of the image. With a few thousand studies, little else does as well."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.views import Views

# Left lung, mediastinum and right lung, each in an upper, a middle and a lower zone.
REGIONS_A_SIDE = 3


def pooled(features: Tensor, side: int) -> Tensor:
    """[views, rows, columns, channels], averaged down to at most `side` rows and columns."""
    size = min(side, features.shape[1]), min(side, features.shape[2])
    return F.adaptive_avg_pool2d(features.permute(0, 3, 1, 2), size).permute(0, 2, 3, 1)


class Standardiser(nn.Module):
    """Radiographs are much alike, so what is usual at each place would drown what is not."""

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
        return (features - self.usual) / self.spread


class RegionalReadout(nn.Module):
    """One linear score for each label, from each region's mean features. The order of the views does not matter.

    Adam moves every weight by about the rate, so a score would move in proportion to the number of inputs.
    The gain takes that out, and `pace` then says how fast the scores learn beside the rest of the network.
    """

    def __init__(self, rows: int, columns: int, channels: int, labels: int, pace: float) -> None:
        super().__init__()
        inputs = min(rows, REGIONS_A_SIDE) * min(columns, REGIONS_A_SIDE) * channels
        self.weight = nn.Parameter(torch.zeros(labels, inputs))
        self._gain = pace * 1000 / inputs

    def forward(self, features: Views) -> Tensor:
        """[studies, labels], in float32: bfloat16 would tie the scores of many studies."""
        with torch.autocast(features.data.device.type, enabled=False):
            scores = F.linear(pooled(features.data.float(), REGIONS_A_SIDE).flatten(1), self.weight) * self._gain
        views = torch.tensor(features.counts, device=scores.device)
        return features.holding(scores[:, None, None]).mean() * views.sqrt()[:, None]
