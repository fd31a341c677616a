"""A labeller: a finding is present where a sentence names it and does not start with "no"."""

import numpy as np

from thoraxrl.data.studies import OBSERVATIONS
from thoraxrl.metrics.findings.labeller import Labeller


class KeywordLabeller(Labeller):
    def __call__(self, reports: list[str]) -> np.ndarray:
        stated = (" ".join(s for s in each.lower().split(".") if s.split()[:1] != ["no"]) for each in reports)
        return np.array([[name.lower() in text for name in OBSERVATIONS] for text in stated], np.int8).reshape(-1, 14)
