"""Common findings that CheXpert's 14 observations leave out. They are read by rules, and scored apart from those."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.studies import ABSENT
from thoraxrl.metrics.findings.context import mentions
from thoraxrl.metrics.findings.parsing import Term, clauses, sentences
from thoraxrl.metrics.findings.phrases import Role

_NEAR = r"(?: (?!no\b|without\b|not\b|normal\b)[\w-]+){0,4}? "
PATTERNS = {
    "Hyperinflation": (
        r"(?:hyper|over)[- ]?(?:inflat|expan|aerat)\w+|(?<!subcutaneous )(?<!tissue )emphysem\w+|copd"
        rf"|flatten\w+{_NEAR}(?:hemi)?diaphragms|diaphragms{_NEAR}flattened|increased lung volumes"
    ),
    "Low Lung Volumes": (
        r"(?:hypo|under)[- ]?(?:inflat|expan|aerat|ventilat)\w+|(?:shallow|poor|low) inspirat\w+"
        rf"|(?:low|decreased|diminished|reduced) (?:lung )?volumes|volumes{_NEAR}(?:low|decreased|diminished|reduced)"
    ),
    "Tortuous Aorta": r"tortuo\w+|unfold\w+|uncoil\w+",
    "Aortic Calcification": rf"calcifi\w+(?={_NEAR}aort)|aort\w+(?={_NEAR}calcifi)|atheroscler\w+",
    "Spinal Degeneration": r"degenerative(?![^,]{0,40}(?:shoulder|humeral|clavicul))|spondylo(?:sis|tic)|osteophyt\w+",
    "Granuloma": r"(?:(?:prior|previous|old|remote) )?granuloma\w*|(?<!non-)(?<!non )calcified (?:\w+ )?nodules?",
}
INCIDENTAL_FINDINGS = tuple(PATTERNS)

_BONES = "spine|osseous|bony|bones|skeletal"
# What a description of normal anatomy rules out.
RULED_OUT_BY = {
    "Hyperinflation": r"normally (?:inflated|expanded)|volumes",
    "Low Lung Volumes": r"\b(?:inflated|expanded|aerated|aeration|volumes)\b",
    "Tortuous Aorta": r"aort",
    "Aortic Calcification": r"aort",
    "Spinal Degeneration": rf"(?=.*\b(?:{_BONES})\b).*(?:normal\b|unremarkable|no (?!acute)[a-z ]*abnormalit)",
    "Granuloma": r"(?<!noncalcified )nodul",
}

_PLACEHOLDERS = {name.lower().replace(" ", "") + "x": name for name in PATTERNS}


def name_incidental(reports: Sequence[str]) -> NDArray[np.bool_]:
    """[reports, incidental findings]: those that are stated or suspected."""
    named = [{name for sentence in sentences(report) for name in _stated_in(sentence)} for report in reports]
    return np.array([[name in each for name in PATTERNS] for each in named], bool).reshape(-1, len(PATTERNS))


def ruled_out_by(normal_sentence: str) -> set[str]:
    return {name for name, pattern in RULED_OUT_BY.items() if re.search(pattern, normal_sentence)}


@lru_cache(maxsize=2**14)
def _stated_in(sentence: str) -> frozenset[str]:
    """Each phrase becomes one word, which the labeller's rules of negation then take for a finding."""
    marked = sentence
    for word, name in _PLACEHOLDERS.items():
        marked = re.sub(rf"\b(?:{PATTERNS[name]})\b", word, marked)
    if marked == sentence:
        return frozenset()
    parsed = clauses(marked)
    for clause in parsed:
        clause.terms = [_as_finding(term) for term in clause.terms]
    return frozenset(each.name for each in mentions(parsed) if each.name in PATTERNS and each.value != ABSENT)


def _as_finding(term: Term) -> Term:
    return Term(Role.FINDING, term.text, _PLACEHOLDERS[term.text]) if term.text in _PLACEHOLDERS else term
