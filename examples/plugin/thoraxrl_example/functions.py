"""Rewards and metrics as plain functions. Each argument has one entry for each report or study."""

import numpy as np


def same_length(completions: list[str], references: list[str]) -> list[float]:
    """A reward or a metric: 1 where a report has as many words as its reference."""
    lengths = [sorted(len(text.split()) for text in pair) for pair in zip(completions, references, strict=True)]
    return [shorter / max(1, longer) for shorter, longer in lengths]


def names_the_keyword(completions: list[str], keyword: list[str]) -> list[float | None]:
    """A reward that asks for the table's `keyword` column. None is no reward."""
    return [
        float(word.lower() in text.lower()) if word else None for text, word in zip(completions, keyword, strict=True)
    ]


def balanced_accuracy(calls: np.ndarray, targets: np.ndarray) -> float:
    """A classifier's metric, over all its labels together. Each array is [studies, labels]."""
    return (calls[targets == 1].sum() / max(1, (targets == 1).sum()) + 1 - calls[targets == 0].mean()) / 2
