"""The decaying epsilon-greedy rules."""

import numpy as np


def epsilon_at(progress: float, minimum: float, start: float = 1) -> float:
    return max(minimum, start - (start - minimum) * progress)


def choose_calls(q_gaps: np.ndarray, epsilon: float, rule: str, random: np.random.Generator) -> np.ndarray:
    """One study's calls `[agents, labels]`, from how much better "present" looks than "absent"."""
    calls = q_gaps > 0
    if rule == "per_label":
        return np.where(random.random(calls.shape) < epsilon, random.random(calls.shape) < 0.5, calls)
    for agent in np.flatnonzero(random.random(len(calls)) < epsilon):
        ranking = np.argsort(-q_gaps[agent], kind="stable")
        calls[agent, ranking[:1]] = False
        calls[agent, ranking[1:2]] = True
    return calls
