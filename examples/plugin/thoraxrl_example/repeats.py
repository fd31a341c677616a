"""A reward term against reports that say the same thing twice."""

import numpy as np

from thoraxrl.envs.rewards import ReportPairs, RewardTerm


class NoRepeats(RewardTerm):
    """The share of a report's phrases of `length` words that it has not used before."""

    def __init__(self, length: int = 4) -> None:
        self.length = length

    def __call__(self, pairs: ReportPairs) -> np.ndarray:
        return np.array([self._fresh_share(report) for report, _reference in pairs.words()])

    def _fresh_share(self, words: list[str]) -> float:
        phrases = [tuple(words[start : start + self.length]) for start in range(len(words) - self.length + 1)]
        return len(set(phrases)) / len(phrases) if phrases else 0.0
