"""Whether a picture is a frontal chest radiograph, a lateral one, or neither.

One small network serves every model. `scripts/train_view_classifier.py` makes its weights.
"""

from functools import cache
from importlib.resources import files
from itertools import pairwise

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn

from thoraxrl.data.images import THUMBNAIL

VIEWS = ("frontal", "lateral", "other")
WEIGHTS = "view_classifier.safetensors"
CHANNELS = (1, 12, 24, 32, 32)
# Refusing a real radiograph is the costlier mistake, so it takes more than even odds.
SURELY_OTHER = 0.85
BLANK_SPREAD = 1.0  # grey levels


class ViewClassifier(nn.Sequential):
    def __init__(self) -> None:
        stages = (
            nn.Sequential(nn.Conv2d(before, after, 4, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU())
            for before, after in pairwise(CHANNELS)
        )
        super().__init__(*stages, nn.Flatten(), nn.Linear(CHANNELS[-1] * (THUMBNAIL // 16) ** 2, len(VIEWS)))

    def forward(self, pixels: Tensor) -> Tensor:
        """Logits [images, 3] for `pixels` [images, 64, 64], whatever their exposure."""
        spread, mean = torch.std_mean(pixels := pixels[:, None].float(), dim=(2, 3), keepdim=True)
        return super().forward((pixels - mean) / spread.clamp(min=BLANK_SPREAD))

    @torch.no_grad()
    def views(self, pixels: np.ndarray) -> list[str]:
        probabilities = self.eval()(torch.from_numpy(pixels)).softmax(-1).numpy()
        other = (probabilities[:, -1] > SURELY_OTHER) | is_blank(pixels)
        return [VIEWS[view] for view in np.where(other, -1, probabilities[:, :-1].argmax(1))]


def is_blank(pixels: np.ndarray) -> np.ndarray:
    return pixels.std((1, 2)) < BLANK_SPREAD


@cache
def view_classifier() -> ViewClassifier:
    with torch.random.fork_rng(devices=[]):  # Building it must not move a run's random numbers.
        network = ViewClassifier()
    network.load_state_dict(load(files(__package__).joinpath(WEIGHTS).read_bytes()))
    return network
