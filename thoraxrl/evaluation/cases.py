"""The studies that a run page shows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from thoraxrl.evaluation.split import SplitPredictions
from thoraxrl.html.pictures import inline, study_picture

CASES_OF_A_KIND = 4


@dataclass
class Case:
    study: str
    score: str
    reference: str
    answer: str
    heat: np.ndarray | None = None
    heat_of: str = ""
    picture: str = ""
    heat_picture: str = ""


def pick_cases(
    scored: SplitPredictions, scores: np.ndarray, describe: Callable[[int, Any], Case]
) -> dict[str, list[Case]]:
    """Some at random, so that the page cannot flatter, and the worst."""
    ranked = np.argsort(scores, kind="stable")
    chosen = {
        "Studies picked at random": np.random.default_rng(0).permutation(ranked[CASES_OF_A_KIND:]),
        "The worst cases": ranked,
    }
    cases: dict[str, list[Case]] = {}
    for title, numbers in chosen.items():
        for number in numbers[:CASES_OF_A_KIND].tolist():
            if (pixels := scored.pixels(scored.records[number])) is not None:
                case, grey = describe(number, pixels), pixels.cpu().numpy()
                case.picture = inline(study_picture(grey))
                case.heat_picture = "" if case.heat is None else inline(study_picture(grey, case.heat))
                cases.setdefault(title, []).append(case)
    return cases
