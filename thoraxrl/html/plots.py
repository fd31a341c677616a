"""The plots of a run page, each as a description and an image address."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from thoraxrl.html.pictures import data_address
from thoraxrl.metrics.labels import known_columns
from thoraxrl.metrics.ranking import class_counts

Plot = tuple[str, str]
History = Sequence[Mapping[str, Any]]

CURVES = ("reward", "bleu_4", "finding_f1", "distinct_reports", "mean_auc", "q_mean_auc")
RELIABILITY_BINS = 5


def learning_curves(history: History) -> Plot:
    names = [("train", "loss"), *(("validation", name) for name in CURVES if name in history[0]["validation"])]
    figure = Figure(figsize=(2.7 * len(names), 2.6))
    figure.subplots_adjust(0.05, 0.18, 0.99, 0.88, wspace=0.3)
    for axes, (side, name) in zip(figure.subplots(1, len(names)), names, strict=True):
        for stage in dict.fromkeys(entry["stage"] for entry in history):
            points = [(n, entry[side][name]) for n, entry in enumerate(history, 1) if entry["stage"] == stage]
            axes.plot(*np.array(points, float).T, ".-", label=stage)
        axes.set(title=f"{side} {name}", xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.axes[0].legend(fontsize="small")
    return "Learning curves", _address(figure)


def trial_curves(histories: Sequence[History], metric: str) -> Plot:
    axes = Figure(figsize=(6, 3.6), layout="constrained").subplots()
    for history in histories:
        axes.plot(range(1, len(history) + 1), [entry["validation"][metric] for entry in history], ".-", alpha=0.7)
    axes.set(xlabel="epoch", ylabel=f"validation {metric}", title="Each trial")
    return "Learning curves of the trials", _address(axes.figure)


def roc_plot(names: Sequence[str], probabilities: np.ndarray, targets: np.ndarray) -> Plot:
    axes = _square("ROC", "1 - specificity", "sensitivity")
    for style, scores, present in _labels(names, probabilities, targets):
        y, x = (np.append(0, counts.cumsum() / counts.sum()) for counts in class_counts(scores, present))
        axes.plot(x, y, **style)
    return "ROC curves", _with_legend(axes)


def calibration_plot(names: Sequence[str], probabilities: np.ndarray, targets: np.ndarray) -> Plot:
    axes = _square("Calibration, by fifths of the studies", "mean probability", "share present")
    for style, scores, present in _labels(names, probabilities, targets):
        bins = np.array_split(np.argsort(scores), min(RELIABILITY_BINS, len(scores)))
        axes.plot([scores[rows].mean() for rows in bins], [present[rows].mean() for rows in bins], ".-", **style)
    return "Calibration curves", _with_legend(axes)


def _labels(names: Sequence[str], probabilities: np.ndarray, targets: np.ndarray) -> Iterator[tuple[Any, ...]]:
    for number, (name, (scores, present)) in enumerate(zip(names, known_columns(probabilities, targets), strict=True)):
        if 0 < present.sum() < len(present):
            colour = colormaps["tab20"]((2 * number + number // 10) % 20)
            yield {"label": " " + name.replace("$", r"\$"), "color": colour}, scores, present


def _square(title: str, across: str, up: str) -> Axes:
    axes = Figure(figsize=(6.4, 4.2)).add_axes((0.1, 0.12, 0.55, 0.8))
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(title=title, xlabel=across, ylabel=up)
    return axes


def _with_legend(axes: Axes) -> str:
    if len(axes.lines) > 1:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", frameon=False)
    return _address(axes.figure)


def _address(figure: Any) -> str:
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Glyphs that the font lacks.
        figure.savefig(buffer := io.BytesIO(), format="svg")
    return data_address(buffer.getvalue(), "svg+xml")
