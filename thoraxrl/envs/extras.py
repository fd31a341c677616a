"""The keys of an observation beside its images: a study's context, or whatever a user's environment shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

NOT_EXTRAS = ("images", "views", "tokens")
LONGEST_TEXT = 1_000_000

Extras = dict[str, np.ndarray | list[str]]
"""Each has one entry for each study."""


class FreeText(spaces.Text):
    """Any string. Gymnasium's own holds only the characters that are listed."""

    def __init__(self) -> None:
        super().__init__(LONGEST_TEXT, min_length=0)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


def extras_of(observations: Sequence[Any], space: Any) -> Extras:
    """Text stays text and a Box keeps its shape. Choices become one-hot, and nested spaces flat."""
    extras: Extras = {}
    for name, own in space.items() if isinstance(space, spaces.Dict) else ():
        if name in NOT_EXTRAS:
            continue
        values = [each[name] for each in observations]
        if isinstance(own, spaces.Text):
            extras[name] = values
        else:
            flat = values if isinstance(own, spaces.Box) else [spaces.flatten(own, value) for value in values]
            extras[name] = np.array(flat, np.float32)
    return extras
