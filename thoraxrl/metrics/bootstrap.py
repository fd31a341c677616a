"""Intervals by resampling patients. A resample is a weight for each study, so all systems share the same draws."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

RESAMPLES, LEVEL = 1000, 0.95
WEIGHTS_AT_ONCE = 2_000_000
SHUFFLED_STUDIES, MOST_SHUFFLES = 6000, 10

Estimates = dict[str, np.ndarray]
"""For each metric: its value on the data, then on each resample. NaN where it is undefined."""
System = Callable[[np.ndarray], Estimates]
"""From weights [resamples, studies] to each metric [resamples]."""


def resample(patients: Sequence[str], systems: Mapping[str, System]) -> dict[str, Estimates]:
    names, patient_of = np.unique(patients, return_inverse=True)
    random, step = np.random.default_rng(0), max(1, WEIGHTS_AT_ONCE // len(patients))
    parts = {name: [system(np.ones((1, len(patients))))] for name, system in systems.items()}
    for done in range(0, RESAMPLES, step):
        draws = random.integers(len(names), size=(min(step, RESAMPLES - done), len(names)))
        weights = np.stack([np.bincount(row, minlength=len(names)) for row in draws])[:, patient_of].astype(float)
        for name, system in systems.items():
            parts[name].append(system(weights))
    return {name: {key: np.concatenate([p[key] for p in each]) for key in each[0]} for name, each in parts.items()}


def value(estimates: np.ndarray) -> float | None:
    return None if np.isnan(estimates[0]) else float(estimates[0])


def interval(estimates: np.ndarray) -> list[float] | None:
    if np.isnan(estimates[0]) or np.isnan(estimates[1:]).all():
        return None
    return np.nanquantile(estimates[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()


def overall(estimates: Estimates) -> Estimates:
    """Without the scores of single labels, whose keys are `label/score`."""
    return {name: each for name, each in estimates.items() if "/" not in name}


def paired(one: Estimates, other: Estimates) -> dict[str, Any]:
    differences = {name: each - other[name] for name, each in overall(one).items() if name in other}
    return {name: {"value": value(each), "interval": interval(each)} for name, each in differences.items()}


def shuffles(patients: Sequence[str]) -> list[np.ndarray]:
    """For each study, one of another patient whose images it is given. A small split gets several permutations."""
    _, patient_of, counts = np.unique(patients, return_inverse=True, return_counts=True)
    random, permutations = np.random.default_rng(0), []
    for _ in range(min(MOST_SHUFFLES, max(1, SHUFFLED_STUDIES // len(patients)))):
        order = np.argsort(random.permutation(len(counts))[patient_of], kind="stable")
        permutation = np.empty_like(order)
        permutation[order] = np.roll(order, counts.max())  # Far enough to leave even the longest record behind.
        permutations.append(permutation)
    return permutations


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def mean_where_defined(columns: Sequence[np.ndarray]) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(columns, axis=0)
