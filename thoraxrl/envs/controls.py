"""The shuffled-image control, for a model that reads more than the images."""

from typing import Any

import gymnasium
import numpy as np

from thoraxrl.envs.base import Info, Observation

MOST_DRAWS = 100


class OtherImages(gymnasium.Wrapper):
    """Shows another patient's images, drawn from the `donor` environment. The rest of the observation stays."""

    def __init__(self, env: gymnasium.Env, donor: gymnasium.Env) -> None:
        super().__init__(env)
        self._donor = donor

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._random, self._own = np.random.default_rng(seed), None
        return self._swapped(observation, info), info

    def step(self, action: Any) -> tuple[Observation, Any, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self._swapped(observation, info), reward, terminated, truncated, info

    def _swapped(self, observation: Observation, info: Info) -> Observation:
        if self._own is None or not np.array_equal(self._own, observation["images"]):
            for seed in self._random.integers(2**62, size=MOST_DRAWS).tolist():
                other, whose = self._donor.reset(seed=seed)
                if "patient" not in info or whose.get("patient") != info["patient"]:
                    break
            self._own = observation["images"].copy()
            self._other = {name: other[name].copy() for name in ("images", "views") if name in other}
        return observation | self._other
