"""A classification environment with no data set: it draws a new picture from each seed."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from thoraxrl.envs.base import view_spaces
from thoraxrl.envs.classify import call_space, judge_calls


class SpotsEnv(gymnasium.Env):
    """Is there a bright spot in the noise, and is there a dark one? An episode is one picture."""

    label_names = ("bright", "dark")

    def __init__(self, image_size: int = 64, agents: int = 1, contrast: float = 110) -> None:
        self.size, self.contrast = image_size, contrast
        self.observation_space = spaces.Dict(view_spaces(1, image_size))
        self.action_space = call_space(agents, len(self.label_names))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.targets = self.np_random.integers(2, size=2)
        self.pixels = self.np_random.normal(128, 10, (self.size, self.size))
        side = self.size // 4
        for present, sign in zip(self.targets, (1, -1), strict=True):
            top, left = self.np_random.integers(self.size - side, size=2)
            self.pixels[top : top + side, left : left + side] += present * sign * self.contrast
        return self._observe(), {"targets": self.targets}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        reward, info = judge_calls(action, self.targets)
        return self._observe(), reward, True, False, info

    def _observe(self) -> dict:
        return {"images": self.pixels.clip(0, 255).astype(np.uint8)[None], "views": np.ones(1, np.int8)}
