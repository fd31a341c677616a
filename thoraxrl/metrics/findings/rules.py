"""The rule-based labeller: phrases found by dictionary, and negation and doubt that reach to the end of a clause."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.studies import ABSENT, OBSERVATIONS, PRESENT, UNCERTAIN
from thoraxrl.metrics.findings import phrases
from thoraxrl.metrics.findings.labeller import Labeller

NO_FINDING, DEVICES = OBSERVATIONS.index("No Finding"), OBSERVATIONS.index("Support Devices")
SENTENCE_END = re.compile(r"[!?]|\.(?!\d)")
WORD = re.compile(r"and/or|[a-z]+(?:-[a-z]+)*|[;:,]")
CLEAR_LUNGS = re.compile(r"\b(clear lungs|lungs\b.* clear\b(?! of))")
EXCEPTION = re.compile(r"\b(otherwise|remaining|except)\b")
AFFIRMING = {"stable", "unchanged", "persistent", "mild", "moderate", "severe", "minimal"}


class Role(Enum):
    MENTION = auto()
    STRUCTURE = auto()
    LARGE = auto()
    NOT_LARGE = auto()
    UNRELATED = auto()
    DENY_AFTER = auto()
    DENY_BEFORE = auto()
    DOUBT_AFTER = auto()
    DOUBT_BEFORE = auto()
    DOUBT_AROUND = auto()
    END = auto()


Phrase = tuple[Role, int | None]


class RuleLabeller(Labeller):
    def __call__(self, reports: Sequence[str]) -> NDArray[np.int8]:
        return np.array([_label_report(report) for report in reports], np.int8).reshape(-1, len(OBSERVATIONS))


class Statement(NamedTuple):
    finding: str
    asserted: bool
    implied: bool = False


@lru_cache(maxsize=2**14)
def statements(sentence: str) -> tuple[Statement, ...]:
    """What a lower-case sentence asserts and denies. A normal heart denies cardiomegaly, and clear lungs much else."""
    said = {Statement(OBSERVATIONS[column], value != ABSENT) for column, value in _label_sentence(sentence)}
    found = list(_phrases_in(WORD.findall(sentence)))
    if (Role.NOT_LARGE, None) in found:
        named = {OBSERVATIONS[column] for role, column in found if role is Role.STRUCTURE and column is not None}
        said |= {Statement(name, False) for name in named if Statement(name, True) not in said}
    if CLEAR_LUNGS.search(sentence):
        said.add(Statement("clear lungs", True))
        if not EXCEPTION.search(sentence):
            said |= {Statement(name, False, implied=True) for name in phrases.NOT_IN_CLEAR_LUNGS}
    return tuple(said)


def _label_report(report: str) -> list[int]:
    labels = [ABSENT] * len(OBSERVATIONS)
    for sentence in SENTENCE_END.split(report.lower().replace("vs .", "vs").replace("vs.", "vs")):
        for column, value in _label_sentence(sentence):
            if value != ABSENT and labels[column] != PRESENT:
                labels[column] = value
    labels[NO_FINDING] = int(not any(value for column, value in enumerate(labels) if column != DEVICES))
    return labels


@lru_cache(maxsize=2**14)
def _label_sentence(sentence: str) -> tuple[tuple[int, int], ...]:
    """Each mention's column and value."""
    found: list[list[int]] = []
    scope_start, stance = 0, PRESENT
    structure: int | None = None  # the last one named, while its size is still to be told
    size: int | None = None  # a "large" that waits for its structure
    in_structure = False
    for role, column in _phrases_in(WORD.findall(sentence)):
        if role is Role.MENTION and column is not None:
            found.append([column, stance])
            structure, size, in_structure = None, None, False
        elif role is Role.STRUCTURE:
            if size is not None and column is not None:
                found.append([column, size])
            elif not (in_structure and structure is not None and column is not None):  # "heart and mediastinum"
                structure = column
            size, in_structure = None, True
        elif role is Role.LARGE:
            if structure is not None:
                found.append([structure, stance])
            structure, size, in_structure = None, None if in_structure else stance, False
        elif role is Role.NOT_LARGE:
            structure, size, in_structure = None, None, False
        elif role is Role.END:
            scope_start, stance = len(found), PRESENT
        else:
            if role in (Role.DENY_BEFORE, Role.DOUBT_BEFORE, Role.DOUBT_AROUND):
                for mention in found[-1:] if role is Role.DOUBT_AROUND else found[scope_start:]:
                    mention[1] = ABSENT if role is Role.DENY_BEFORE or mention[1] == ABSENT else UNCERTAIN
            if role is Role.DENY_AFTER:
                stance = ABSENT
            elif role in (Role.DOUBT_AFTER, Role.DOUBT_AROUND) and stance != ABSENT:
                stance = UNCERTAIN
    return tuple((column, value) for column, value in found)


def _phrases_in(words: list[str]) -> Iterator[Phrase]:
    """The longest phrase at each place, from left to right."""
    known, longest = _dictionary()
    place = 0
    while place < len(words):
        for length in range(min(longest.get(words[place], 0), len(words) - place), 0, -1):
            if phrase := known.get(tuple(words[place : place + length])):
                yield phrase
                place += length
                break
        else:
            # In "no effusion, stable cardiomegaly" the denial stops at the comma.
            if words[place] in AFFIRMING and place and words[place - 1] in (",", "with", "and"):
                yield Role.END, None
            place += 1


@cache
def _dictionary() -> tuple[dict[tuple[str, ...], Phrase], dict[str, int]]:
    """The phrases by their words, and the length of the longest that starts with each word."""
    groups: list[tuple[Role, int | None, list[str]]] = [
        *((Role.MENTION, OBSERVATIONS.index(name), listed) for name, listed in phrases.MENTIONS.items()),
        *((Role.STRUCTURE, OBSERVATIONS.index(name), listed) for name, listed in phrases.STRUCTURES.items()),
        (Role.STRUCTURE, None, phrases.OTHER_STRUCTURES),
        (Role.LARGE, None, phrases.LARGE),
        (Role.NOT_LARGE, None, phrases.NOT_LARGE),
        (Role.UNRELATED, None, phrases.UNRELATED),
        (Role.DENY_AFTER, None, phrases.DENIES_WHAT_FOLLOWS),
        (Role.DENY_BEFORE, None, phrases.DENIES_WHAT_PRECEDES),
        (Role.DOUBT_AFTER, None, phrases.DOUBTS_WHAT_FOLLOWS),
        (Role.DOUBT_BEFORE, None, phrases.DOUBTS_WHAT_PRECEDES),
        (Role.DOUBT_AROUND, None, phrases.DOUBTS_BOTH_SIDES),
        (Role.END, None, phrases.ENDS_A_SCOPE),
    ]
    known = {words: (role, column) for role, column, listed in groups for text in listed for words in _spellings(text)}
    return known, {words[0]: len(words) for words in sorted(known, key=len)}


def _spellings(phrase: str) -> Iterator[tuple[str, ...]]:
    slots = [[*slot.rstrip("?").split("|"), *[""] * slot.endswith("?")] for slot in phrase.split()]
    return (tuple(filter(None, words)) for words in product(*slots))
