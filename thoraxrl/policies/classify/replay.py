"""Experience replay. It holds keys, calls and rewards; the pixels are observed again."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from thoraxrl.envs.batch import Key


class Experience(NamedTuple):
    key: Key
    calls: np.ndarray  # int8 [steps, agents, labels]
    rewards: np.ndarray  # float32 [steps, agents, labels]


class ReplayBuffer:
    def __init__(self, capacity: int) -> None:
        self._episodes: deque[Experience] = deque(maxlen=capacity)

    def __len__(self) -> int:
        return len(self._episodes)

    def extend(self, episodes: Iterable[Experience]) -> None:
        self._episodes.extend(episodes)

    def sample(self, count: int, random: np.random.Generator) -> list[Experience]:
        chosen = random.choice(len(self), min(count, len(self)), replace=False)
        return [self._episodes[index] for index in chosen.tolist()]

    def state(self) -> tuple[list[Any], dict[str, np.ndarray]]:
        """What JSON can hold, and the arrays."""
        index = [[*episode.key, len(episode.calls)] for episode in self._episodes]
        names = ("calls", "rewards") if index else ()
        return index, {name: np.concatenate([getattr(each, name) for each in self._episodes]) for name in names}

    def restore(self, index: list[Any], arrays: dict[str, np.ndarray]) -> None:
        self._episodes.clear()
        start = 0
        for seed, options, steps in index:
            span, start = slice(start, start + steps), start + steps
            self._episodes.append(Experience(Key(seed, options), arrays["calls"][span], arrays["rewards"][span]))
