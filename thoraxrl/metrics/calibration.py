"""From a classifier's logits to probabilities and calls, fitted on the validation split."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from thoraxrl.settings import Settings

SLOPE_BOUNDS = (0.01, 100)  # Positive, so that calibration never reorders studies.
NEVER = 1.0


class Calibration(Settings):
    """Platt scaling with one slope for all labels, since a rare label has too few positives for its own."""

    slope: float
    offsets: list[float]
    thresholds: list[float]

    @classmethod
    def of(cls, fitted: Mapping[str, Any]) -> Self:
        return cls.parse({key: fitted[key] for key in cls.model_fields})

    @classmethod
    def fit(cls, logits: np.ndarray, targets: np.ndarray, gains: np.ndarray | None = None) -> Self:
        """`gains` is how much more "present" pays than "absent" for each. By default, as much as it otherwise loses."""
        from scipy.optimize import minimize  # Prediction never fits, and is spared importing SciPy.

        logits = logits.astype(np.float64)
        known = targets >= 0
        positives, negatives = (targets > 0).sum(0), (targets == 0).sum(0)
        # Platt's softened targets keep the fit finite for a label that is separable or has one class.
        wanted = np.where(targets > 0, (positives + 1) / (positives + 2), 1 / (negatives + 2))

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = parameters[0] * logits + parameters[1:]
            error = known * (_sigmoid(scaled) - wanted)
            loss = (known * (np.logaddexp(0, scaled) - wanted * scaled)).sum()
            return loss, np.array([(error * logits).sum(), *error.sum(0)])

        labels = logits.shape[1]
        bounds = [SLOPE_BOUNDS, *[(None, None)] * labels]
        slope, *offsets = minimize(loss_and_gradient, [1, *[0] * labels], jac=True, bounds=bounds).x.tolist()
        gains = np.where(targets > 0, 1, -1) if gains is None else gains
        columns = zip(_sigmoid(slope * logits + offsets).T, targets.T, gains.T, known.T, strict=True)
        thresholds = [_best_threshold(*(part[rows] for part in parts)) for *parts, rows in columns]
        return cls(slope=slope, offsets=offsets, thresholds=thresholds)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return _sigmoid(self.slope * logits.astype(np.float64) + self.offsets)

    def calls(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= self.thresholds


def _best_threshold(probabilities: np.ndarray, targets: np.ndarray, gains: np.ndarray) -> float:
    """The threshold with the highest F1, half way between the two scores on either side of it.

    Each study counts for as much as is at stake, and a hit is a call that pays.
    """
    if not (gains > 0).any():
        # A label that no study has is rarer than one in so many, and is then called about as rarely.
        return float(np.nextafter(probabilities.max(), 1)) if len(targets) and not targets.any() else NEVER
    levels, level_of = np.unique(-probabilities, return_inverse=True)
    hits, called = (np.bincount(level_of, stakes).cumsum() for stakes in (gains.clip(min=0), np.abs(gains)))
    best = int(np.argmax(hits / (called + hits[-1])))
    return float(-np.append(levels, 0)[best : best + 2].mean())


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
