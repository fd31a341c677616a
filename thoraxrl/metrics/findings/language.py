"""Which reports are in English. To English rules, "pas de pneumothorax" asserts one."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

# A language identifier is poor on a few medical words, so the words that settle it are looked for first.
ENGLISH = re.compile(
    r"\b(?:the|and|with|without|there|none|seen|lungs?|heart|chest|left|right|clear|size|small|enlarged|effusions?"
    r"|cardiomegaly|opacity|opacities|findings?|abnormality|abnormalities|disease|cardiopulmonary)\b"
)
FOREIGN_DENIAL = re.compile(
    r"\b(?:pas d[e'\u2019]|sans|aucune?|absence d[e'\u2019]|kein(?:e[mnrs]?)?|ohne|geen|zonder|sin|no (?:hay|se)"
    r"|sem|n\u00e3o|senza|nessun[ao]?|ingen|inget|inga|bez|brak|nincs|yok|tidak)(?:\b|(?<=['\u2019]))"
)
OTHER_SCRIPT = re.compile(r"[^\W\d_a-z\u00aa-\u024f]{2}")
SURE = 15  # in log-odds against English
NO_LANGUAGE = ("la", "zxx")  # Much of a report's English is Latin.
SAMPLED_LETTERS = 1000


def in_english(reports: Sequence[str]) -> NDArray[np.bool_]:
    """A report that is too short to tell is taken to be in the language of most of the others."""
    votes = np.array([_vote(report[:SAMPLED_LETTERS]) for report in reports], np.int64)
    return votes >= 0 if votes.sum() >= 0 else votes > 0


@lru_cache(maxsize=2**14)
def _vote(report: str) -> int:
    """1 for English, -1 for another language, and 0 for either."""
    text = report.lower()
    if not text.isascii() and OTHER_SCRIPT.search(text):
        return -1
    if lead := len(ENGLISH.findall(text)) - len(FOREIGN_DENIAL.findall(text)):
        return 1 if lead > 0 else -1
    import py3langid  # It takes a second to load.

    odds = dict(py3langid.rank(text))
    return -(max(odds[language] for language in odds if language not in NO_LANGUAGE) - odds["en"] > SURE)
