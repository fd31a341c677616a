"""A backbone: any module from pixels [views, 3, size, size] to features [views, channels, rows, columns]."""

from itertools import pairwise

from torch import nn


class SmallCnn(nn.Sequential):
    mean, std = (0.5, 0.5, 0.5), (0.25, 0.25, 0.25)

    def __init__(self, channels: tuple[int, ...] = (16, 32, 64)) -> None:
        super().__init__()
        for before, after in pairwise((3, *channels)):
            self.extend([nn.Conv2d(before, after, 3, stride=2, padding=1), nn.GroupNorm(4, after), nn.GELU()])
