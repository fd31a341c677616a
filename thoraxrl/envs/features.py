"""Observing a frozen backbone's features in place of pixels."""

from collections.abc import Callable, Sequence

import gymnasium

from thoraxrl.data.feature_cache import FeatureCache
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, Observed


class FeatureEnvBatch(EnvBatch):
    def __init__(self, make_env: Callable[[], gymnasium.Env], features: FeatureCache) -> None:
        self._features = features
        super().__init__(make_env)

    def observed(self, observations: Sequence[Observation]) -> Observed:
        pixels, view_counts, extras = super().observed(observations)
        return Observed(self._features(pixels), view_counts, extras)
