"""The lines and warnings that a run prints."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from thoraxrl.data.studies import Dataset

SHOWN_METRICS = ("reward", "bleu_4", "rouge_l", "finding_f1", "distinct_reports", "mean_auc", "q_mean_auc")
FEW_REPORTS = 4


def data_notes(dataset: Dataset) -> Iterator[str]:
    yield from dataset.notes
    yield from (f"Left out: {count} {what}." for what, count in dataset.gaps.items())
    if dataset.skip_problems and dataset.problems:
        yield f"Skipping {len(dataset.problems)} problems, which `thoraxrl inspect` lists."


def collapse_warnings(entry: dict[str, Any]) -> Iterator[str]:
    """Policy gradient on text scores drifts toward one report for every image."""
    if entry["stage"] != "policy_gradient":
        return
    train, distinct = entry["train"], entry["validation"]["distinct_reports"]
    if distinct <= FEW_REPORTS:
        yield f"Warning: the writer may have collapsed. Distinct reports on validation: {distinct}."
    if train["zero_advantage"] > 0.9 and entry["validation"]["rouge_l"] < 0.99:
        yield f"Warning: {train['zero_advantage']:.0%} of the samples had no advantage, so little is being learnt."
    if train["cut_off"] > 0.5:
        yield f"Warning: {train['cut_off']:.0%} of the samples reached text.max_tokens without ending."


def epoch_line(entry: dict[str, Any], epochs: int) -> str:
    validation = entry["validation"]
    scores = ", ".join(f"{name} {validation[name]:.4g}" for name in SHOWN_METRICS if validation.get(name) is not None)
    elapsed = timedelta(seconds=round(entry["seconds"]))
    epoch = f"{entry['stage']} {entry['epoch']}/{epochs}"
    return f"{elapsed} {epoch}: loss {entry['train']['loss']:.3f}; validation {scores}"
