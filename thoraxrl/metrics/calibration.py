"""From a classifier's logits to probabilities and calls, fitted on the validation split."""

from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from thoraxrl.metrics.labels import known_columns
from thoraxrl.settings import Settings

SLOPE_BOUNDS = (0.01, 100)  # Positive, so that calibration never reorders studies.
NEVER = 1.0


class Calibration(Settings):
    """Platt scaling with one slope for all labels, since a rare label has too few positives for its own."""

    slope: float
    offsets: list[float]
    thresholds: list[float]

    @classmethod
    def fit(cls, logits: np.ndarray, targets: np.ndarray) -> Self:
        logits = logits.astype(np.float64)
        known = targets >= 0
        positives, negatives = (targets > 0).sum(0), (targets == 0).sum(0)
        # Platt's softened targets keep the fit finite for a label that is separable or has one class.
        wanted = np.where(targets > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = parameters[0] * logits + parameters[1:]
            error = known * (expit(scaled) - wanted)
            loss = (known * (np.logaddexp(0, scaled) - wanted * scaled)).sum()
            return loss, np.array([(error * logits).sum(), *error.sum(0)])

        labels = logits.shape[1]
        bounds = [SLOPE_BOUNDS, *[(None, None)] * labels]
        slope, *offsets = minimize(loss_and_gradient, [1, *[0] * labels], jac=True, bounds=bounds).x.tolist()
        columns = known_columns(expit(slope * logits + offsets), targets)
        return cls(slope=slope, offsets=offsets, thresholds=[_best_threshold(*column) for column in columns])

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return expit(self.slope * logits.astype(np.float64) + self.offsets)

    def calls(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= self.thresholds


def _best_threshold(probabilities: np.ndarray, present: np.ndarray) -> float:
    """The threshold with the highest F1, half way between the two scores on either side of it."""
    if not present.any():  # It is rarer than one in so many studies, and is then called about as rarely.
        return float(np.nextafter(probabilities.max(), 1)) if len(probabilities) else NEVER
    levels, level_of = np.unique(-probabilities, return_inverse=True)
    hits, called = np.bincount(level_of, present).cumsum(), np.bincount(level_of).cumsum()
    best = int(np.argmax(hits / (called + present.sum())))
    return float(-np.append(levels, 0)[best : best + 2].mean())
