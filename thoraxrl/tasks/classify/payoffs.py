"""What each call pays, found by playing every study both ways. No label is looked at."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from thoraxrl.agents.classifier.network import MAIN
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, Key, patients_of
from thoraxrl.tasks.classify.episodes import Episodes, Transition


class Payoffs(NamedTuple):
    observations: list[Observation]
    patients: list[str]
    targets: np.ndarray  # [studies, labels]
    rewards: np.ndarray  # [studies, labels, 2]: for calling it absent, and present. NaN where there is none.


class RewardRange(NamedTuple):
    lowest: np.ndarray  # [labels]
    span: np.ndarray  # [labels]

    @classmethod
    def of(cls, rewards: np.ndarray, with_zero: bool = False) -> RewardRange:
        """From `Payoffs.rewards`. Zero is what an episode earns once it has ended."""
        if with_zero:
            rewards = np.concatenate([rewards, 0 * rewards])
        lowest = np.nan_to_num(np.fmin.reduce(rewards, axis=(0, 2)), nan=-1)
        span = np.fmax.reduce(rewards, axis=(0, 2)) - lowest
        return cls(lowest, np.where(span > 0, span, 2).astype(lowest.dtype))

    def scaled(self, rewards: np.ndarray) -> np.ndarray:
        """[..., labels], with the range as 0 to 1."""
        return (rewards - self.lowest) / self.span


def try_both_calls(envs: EnvBatch, keys: Sequence[Key], shape: tuple[int, int]) -> Iterator[Payoffs]:
    """Each episode is played with random calls of `shape` [agents, labels], and again with the opposite ones."""
    calls = np.stack([np.random.default_rng(key.seed).random(shape) < 0.5 for key in keys])
    opposite = {
        (number, row): (observation, np.where(mask, rewards[MAIN], np.nan))
        for number, (observations, step) in enumerate(_play(envs, keys, ~calls))
        for row, observation, mask, rewards in zip(step.rows, observations, step.mask, step.rewards, strict=True)
    }
    for number, (observations, step) in enumerate(_play(envs, keys, calls)):
        first = np.where(step.mask, step.rewards[:, MAIN], np.nan)
        second = np.full_like(first, np.nan)
        for place, (row, observation) in enumerate(zip(step.rows, observations, strict=True)):
            # Where the calls decide what comes next, the two plays may have come to different studies.
            if (other := opposite.get((number, row))) and np.array_equal(other[0]["images"], observation["images"]):
                second[place] = other[1]
        both = np.stack([first, second], axis=-1)
        rewards = np.where(calls[step.rows, MAIN, :, None], both[..., ::-1], both)
        yield Payoffs(observations, patients_of([keys[row] for row in step.rows], step.infos), step.targets, rewards)


def gains_of(rewards: np.ndarray) -> np.ndarray:
    """How much more "present" pays than "absent"."""
    return rewards[..., 1] - rewards[..., 0]


def _play(envs: EnvBatch, keys: Sequence[Key], calls: np.ndarray) -> Iterator[tuple[list[Observation], Transition]]:
    episodes = Episodes(envs, keys)
    while observations := episodes.observations:
        yield observations, episodes.step(calls[episodes.rows])
