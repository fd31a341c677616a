"""Observing a frozen backbone's features in place of pixels."""

from collections.abc import Callable, Sequence

import gymnasium

from thoraxrl.data.feature_cache import FeatureCache, Gather
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, Observed


class FeatureEnvBatch(EnvBatch):
    def __init__(self, make_env: Callable[[], gymnasium.Env], features: FeatureCache) -> None:
        self._features = features
        super().__init__(make_env)

    def cache_all(self, rank: int, gather: Gather) -> None:
        """For an environment that shows its data set's images as they are."""
        images = self.env.get_wrapper_attr("pixel_cache")
        self._features.fill(images.pixels, images.file.stem, rank, gather)

    def observed(self, observations: Sequence[Observation]) -> Observed:
        pixels, view_counts, extras = super().observed(observations)
        return Observed(self._features(pixels), view_counts, extras)
