"""Several classification episodes, stepped together until the last one ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from thoraxrl.envs.base import Info
from thoraxrl.envs.batch import EnvBatch, Key, StepResult
from thoraxrl.errors import UserError

MAX_EPISODE_LENGTH = 1024


class Transition(NamedTuple):
    """One study from each episode that was still running."""

    rows: list[int]
    infos: list[Info]
    targets: np.ndarray  # [studies, labels]
    calls: np.ndarray  # [studies, agents, labels]
    rewards: np.ndarray  # [studies, agents, labels]
    mask: np.ndarray  # [studies, labels]
    steps: list[StepResult]


class Episodes:
    def __init__(self, envs: EnvBatch, keys: Sequence[Key]) -> None:
        self._envs = envs
        self.rows = list(range(len(keys)))
        self.observations, self._infos = envs.reset(keys)
        self.steps = 0

    @torch.no_grad()
    def step(self, calls: np.ndarray) -> Transition:
        self.steps += 1
        if self.steps > MAX_EPISODE_LENGTH:
            raise UserError(f"The environment must end an episode within {MAX_EPISODE_LENGTH} studies.")
        calls = calls.astype(np.int64)
        steps = self._envs.step(self.rows, calls.reshape(len(calls), *self._envs.env.action_space.shape or ()))
        targets = _stacked(self._infos, "targets")
        rewards, mask = (_stacked([step.info for step in steps], name) for name in ("label_rewards", "label_mask"))
        transition = Transition(
            self.rows, self._infos, targets, calls, rewards.astype(np.float32), mask.astype(bool), steps
        )
        running = [(row, step) for row, step in zip(self.rows, steps, strict=True) if not step.ended]
        self.rows = [row for row, _ in running]
        self.observations = [step.observation for _, step in running]
        self._infos = [step.info for _, step in running]
        return transition


def _stacked(infos: Sequence[Info], name: str) -> np.ndarray:
    try:
        return np.stack([info[name] for info in infos])
    except KeyError, ValueError:
        raise UserError(f"The environment must give info['{name}'] at every step, always in the same shape.") from None
