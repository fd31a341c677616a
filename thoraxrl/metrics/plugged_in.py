"""Users' own metrics, for any weighting of the studies, so that they get intervals and controls as ours do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thoraxrl.errors import UserError
from thoraxrl.functions import Arguments, PluginFunction, find_function
from thoraxrl.metrics.bootstrap import System, ratio


def load_metrics(names: Sequence[str], options: Mapping[str, Mapping[str, Any]]) -> list[PluginFunction]:
    return [PluginFunction(name, find_function("metrics", name), options.get(name, {})) for name in names]


def with_metrics(system: System, metrics: Sequence[PluginFunction], arguments: Arguments) -> System:
    plugged = {metric.name: _Metric(metric, arguments) for metric in metrics}
    return lambda weights: system(weights) | {name: metric(weights) for name, metric in plugged.items()}


class _Metric:
    """A number for each study is averaged. One number for all of them is computed again on each resample."""

    def __init__(self, function: PluginFunction, arguments: Arguments) -> None:
        self._function, self._arguments, self._scores = function, arguments, function(arguments)
        if self._scores.shape not in ((), (len(next(iter(arguments.values()))),)) or np.isinf(self._scores).any():
            raise UserError(f"The metric '{function.name}' must return one finite number, or one for each study.")

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        if self._scores.ndim:
            return ratio(weights @ np.nan_to_num(self._scores), weights @ ~np.isnan(self._scores))
        return np.array([self._scores if (row == 1).all() else self._on_resample(row) for row in weights])

    def _on_resample(self, counts: np.ndarray) -> np.ndarray:
        rows = np.repeat(np.arange(len(counts)), counts.astype(int))
        return self._function(
            {
                name: each[rows] if isinstance(each, np.ndarray) else [each[row] for row in rows]
                for name, each in self._arguments.items()
            }
        )
