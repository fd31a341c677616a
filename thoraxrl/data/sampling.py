"""Looking at part of a long list."""

from collections.abc import Sequence


def evenly_spaced[Item](items: Sequence[Item], most: int) -> Sequence[Item]:
    return items[:: 1 + len(items) // most]
