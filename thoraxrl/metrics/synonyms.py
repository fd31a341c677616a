"""WordNet 3.0's synonyms, from the table that ships with the package."""

import lzma
from bisect import bisect_left
from functools import cache
from importlib.resources import files

# WordNet's rules for undoing regular inflection, by part of speech: ending>replacement.
_DETACHMENTS = {
    "n": "s> ses>s ves>f xes>x zes>z ches>ch shes>sh men>man ies>y",
    "v": "s> ies>y es>e es> ed>e ed> ing>e ing>",
    "a": "er> est> er>e est>e",
    "r": "",
}
_RULES = {part: [rule.split(">") for rule in rules.split()] for part, rules in _DETACHMENTS.items()}


def synonyms(word: str) -> set[str]:
    """The one-word lemmas of every sense of `word` and of its base forms."""
    found = set()
    for part, rules in _RULES.items():
        bases = _look_up(f"{part.upper()} {word}") or [
            word.removesuffix(ending) + replacement for ending, replacement in rules if word.endswith(ending)
        ]
        for form in (word, *bases):
            found.update(_look_up(f"{part} {form}"))
    return found


def _look_up(key: str) -> list[str]:
    lines, start = _table(), f"{key}\t"
    position = bisect_left(lines, start)
    if position < len(lines) and lines[position].startswith(start):
        return lines[position].removeprefix(start).split()
    return []


@cache
def _table() -> list[str]:
    return lzma.decompress(files(__package__).joinpath("synonyms.txt.xz").read_bytes()).decode().splitlines()
