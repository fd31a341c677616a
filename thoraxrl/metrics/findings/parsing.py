"""From a report to its sentences, and from a sentence to clauses of known phrases."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise, product
from typing import NamedTuple

from thoraxrl.data.sections import observed_text
from thoraxrl.data.text import as_typed
from thoraxrl.metrics.findings.phrases import FILLERS, FINDINGS, PHRASES, REWRITES, STRUCTURES, Role

LINKS = {Role.COMMA, Role.AND, Role.OR, Role.WITH, Role.COLON, Role.END}
MODIFIERS = {Role.STATUS, Role.DEGREE, Role.NEW, Role.PLACE, Role.LARGE}
NOUNS = (Role.FINDING, Role.STRUCTURE, Role.WORD)
NEARBY = 9  # How many terms a rule looks to either side.
OPENERS = MODIFIERS | {Role.NO, Role.STRUCTURE, Role.POSSIBLE}

ABBREVIATION = re.compile(
    r"\b(vs|e ?\. ?g|i ?\. ?e|approx|mult|bilat|poss|prob|neg(?= ?\. for)|[rl]t?(?= ?\. [a-z])) ?\."
)
ANSWERED = re.compile(r"\?(?=\s*(?:no|yes|none)\s*(?:[.,;]|$))")
SENTENCE_END = re.compile(r"!|\.(?!\d)|(?<=\w\?)\s")
WORD = re.compile(r"\b(?:and/or|[rhw]/o|s/p|c/w|n/a)\b|\bw/|[a-z]+|[;:,/()?&=+]|(?<=\s)-(?=\s)")
BULLET = re.compile(r"(?:[-*•]|\d{1,2}[.)])\s+")
UNFINISHED = re.compile(
    r"(?:[,:/]|\b(?:no|not|or|nor|and|of|the|an?|is|are|ha(?:s|ve)|be|been|for|to|in|with|without|longer|may|cannot"
    r"|pleural|pulmonary|focal|acute|large|evidence|definite))$",
    re.IGNORECASE,
)
CONTINUATION = re.compile(r"(?:or|nor|and|of|is|are|ha(?:s|ve)|to)\b", re.IGNORECASE)
DENIED_LIST = re.compile(r"\b(?:no|none|negative for|without)\b[^.:]*:$", re.IGNORECASE)
WRAPPED_WIDTH = 50


class Term(NamedTuple):
    role: Role
    text: str
    name: str | None = None
    """The observation of a finding or a structure."""


@dataclass
class Clause:
    """Or an item of a list: what stands between two commas or conjunctions."""

    link: Role
    terms: list[Term] = field(default_factory=list)

    def has(self, *roles: Role) -> bool:
        return any(term.role in roles for term in self.terms)


def sentences(report: str) -> list[str]:
    """In lower case, and only those that say what was seen."""
    text = observed_text(as_typed(report))
    text = (_unwrapped(text) if "\n" in text or "\r" in text else text).lower()
    return SENTENCE_END.split(ANSWERED.sub(":", ABBREVIATION.sub(r"\1", text)))


def _unwrapped(text: str) -> str:
    """A line break ends a sentence, unless the sentence was only too long for its line."""
    lines = [line.strip() for line in text.splitlines()]
    joined, in_denied_list = [BULLET.sub("", lines[0], 1) if BULLET.match(lines[0]) else lines[0]], False
    for before, line in pairwise(lines):
        bullet = BULLET.match(line)
        in_denied_list = bool(bullet) and (in_denied_list or bool(DENIED_LIST.search(before[-80:])))
        is_heading = before.endswith(":") and ":" in line
        wrapped = len(before) >= WRAPPED_WIDTH and not (bullet or line[:2].istitle())
        continues = line and not is_heading and (wrapped or UNFINISHED.search(before[-12:]) or CONTINUATION.match(line))
        joined += [" or " if in_denied_list else " " if continues else ". ", line[bullet.end() :] if bullet else line]
    return "".join(joined).replace(": or ", " ")


def clauses(sentence: str) -> list[Clause]:
    for signs, pattern, words in REWRITES:
        if any(sign in sentence for sign in signs):
            sentence = re.sub(pattern, words, sentence)
    terms, found = list(_terms(sentence)), [Clause(Role.END)]
    for term, following in zip(terms, [*terms[1:], None], strict=False):
        if term.role in LINKS:
            if found[-1].terms or found[-1].link is not Role.OR:  # "No pneumonia or post procedure effusion"
                found.append(Clause(term.role))
            continue
        if _runs_on(found[-1], term, following):
            found.append(Clause(Role.COMMA))
        found[-1].terms.append(term)
    return found


def _runs_on(clause: Clause, term: Term, following: Term | None) -> bool:
    """Whether a comma was left out, as in "no pneumothorax small effusion" and "edema: no effusion: yes"."""
    if not clause.terms:
        return False
    if clause.link is Role.COLON and following and following.role is Role.COLON:
        return True
    last = clause.terms[-1].role
    ended = last is Role.FINDING or (last is Role.VERB and term.role is not Role.POSSIBLE and clause.has(Role.FINDING))
    if not ended or following is None or following.role in (*LINKS, Role.PREPOSITION):
        return False
    # In "no pneumothorax large effusion", what was left out is more likely an "or".
    return following.role is Role.PLACE if term.role is Role.LARGE else term.role in OPENERS


def _terms(sentence: str) -> Iterator[Term]:
    """The longest phrase at each place, from left to right."""
    known, longest, vocabulary = _dictionary()
    fillers = _fillers()
    words = [w for w in WORD.findall(sentence) if w not in fillers and (w in vocabulary or not w.endswith("ly"))]
    place = 0
    while place < len(words):
        lengths = range(min(longest.get(words[place], 0), len(words) - place), 0, -1)
        length = next((length for length in lengths if tuple(words[place : place + length]) in known), 0)
        if length:
            yield known[tuple(words[place : place + length])]
        elif words[place] not in ("a", "previously", "slightly"):
            yield Term(Role.WORD, words[place])
        place += length or 1


@cache
def _fillers() -> frozenset[str]:
    return frozenset(FILLERS.split())


@cache
def _dictionary() -> tuple[dict[tuple[str, ...], Term], dict[str, int], set[str]]:
    """The terms by their words, the length of the longest that starts with each word, and every word."""
    groups = [
        *((role, None, listed) for role, listed in PHRASES.items()),
        *((Role.FINDING, name, listed) for name, listed in FINDINGS.items()),
        *((Role.STRUCTURE, name, listed) for name, listed in STRUCTURES.items()),
    ]
    known = {
        words: Term(role, " ".join(words), name)
        for role, name, listed in groups
        for phrase in listed
        for words in _spellings(phrase)
    }
    return known, {words[0]: len(words) for words in sorted(known, key=len)}, {word for each in known for word in each}


def _spellings(phrase: str) -> Iterator[tuple[str, ...]]:
    optional = [slot.endswith("?") and not slot.endswith("|?") for slot in phrase.split()]
    slots = [
        [*slot[:-1].split("|"), ""] if may else slot.split("|")
        for slot, may in zip(phrase.split(), optional, strict=True)
    ]
    return (tuple(filter(None, words)) for words in product(*slots))
