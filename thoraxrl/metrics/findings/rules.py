"""The rule-based labeller, for reports in English."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.studies import ABSENT, OBSERVATIONS, PRESENT
from thoraxrl.metrics.findings.context import DEVICES, mentions
from thoraxrl.metrics.findings.labeller import Labeller
from thoraxrl.metrics.findings.language import in_english
from thoraxrl.metrics.findings.parsing import clauses, sentences
from thoraxrl.metrics.findings.phrases import NOT_IN_CLEAR_LUNGS, Role

CLEAR_LUNGS = re.compile(r"\b(clear lungs|lungs\b.{0,200} clear\b(?! of))")
EXCEPTION = re.compile(r"\b(otherwise|remaining|except)\b")
NORMAL = re.compile(r"\b(normal|unremarkable)\b")


class RuleLabeller(Labeller):
    def __call__(self, reports: Sequence[str]) -> NDArray[np.int8]:
        return np.array([_label_report(report) for report in reports], np.int8).reshape(-1, len(OBSERVATIONS))

    def reads(self, reports: Sequence[str]) -> NDArray[np.bool_]:
        return in_english(reports)


class Statement(NamedTuple):
    finding: str
    asserted: bool
    implied: bool = False


@lru_cache(maxsize=2**14)
def statements(sentence: str) -> tuple[Statement, ...]:
    """What a lower-case sentence asserts and denies. A normal heart denies cardiomegaly, and clear lungs much else."""
    said = {Statement(name, value != ABSENT) for name, value in _label_sentence(sentence)}
    if NORMAL.search(sentence):
        named = {t.name for clause in clauses(sentence) for t in clause.terms if t.role is Role.STRUCTURE and t.name}
        said |= {Statement(name, False) for name in named if Statement(name, True) not in said}
    if CLEAR_LUNGS.search(sentence):
        said.add(Statement("clear lungs", True))
        if not EXCEPTION.search(sentence):
            said |= {Statement(name, False, implied=True) for name in NOT_IN_CLEAR_LUNGS}
    return tuple(said)


def _label_report(report: str) -> list[int]:
    labels = dict.fromkeys(OBSERVATIONS, ABSENT)
    for sentence in sentences(report):
        for name, value in _label_sentence(sentence):
            if value and labels[name] != PRESENT:
                labels[name] = value
    labels["No Finding"] = int(not any(value for name, value in labels.items() if name != DEVICES))
    return list(labels.values())


@lru_cache(maxsize=2**14)
def _label_sentence(sentence: str) -> tuple[tuple[str, int | None], ...]:
    return tuple((mention.name, mention.value) for mention in mentions(clauses(sentence)))
