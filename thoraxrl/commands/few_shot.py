"""`thoraxrl few-shot`."""

from collections.abc import Sequence
from typing import Any

from thoraxrl.evaluation.few_shot import EPISODES, few_shot_accuracy
from thoraxrl.files import PathLike


def few_shot(
    run: PathLike, data: PathLike | None = None, *, labels: Sequence[str] | None = None, episodes: int = EPISODES
) -> dict[str, Any]:
    """How well a classifier's features tell apart labels that it never learnt, from a few test studies of each."""
    return few_shot_accuracy(run, data, labels, episodes)
