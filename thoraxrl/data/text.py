"""The two ways of turning a report into tokens, and the way back to a readable report."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from thoraxrl.data.settings import Protocol

UNKNOWN_WORD = "<unk>"

Sentence = tuple[str, ...]

_TYPOGRAPHY = str.maketrans(
    {"\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "\u2010": "-", "\u2013": "-", "\u2044": "/"}
)
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f\xad\u200b-\u200f\ufeff]")
_LIST_NUMBER = re.compile(r"(?:^|(?<=[.:]\s))\s*\d{1,2}[.)](?=\s+[^\W\d])")
_TOKEN = re.compile(r"<unk>|(?:(?<![\w.])\.(?=\d))?\w+(?:(?:[-/']|(?<=\d)[.,:](?=\d))\w+)*|[^\w\s]")

_PUBLISHED_REWRITES = (
    *[("..", ".")] * 3,
    ("1. ", ""),
    *[(f". {number}. ", ". ") for number in "2345"],
    *[(f" {number}. ", ". ") for number in "2345"],
)
_PUBLISHED_DELETIONS = str.maketrans("", "", "!\"%&'()*+,./:;<=>?@[\\]^_{}")


def tokenise(report: str, protocol: Protocol = "default") -> list[str]:
    return _published_tokens(report) if protocol == "published" else _default_tokens(report)


def as_typed(report: str) -> str:
    """Without invisible characters, ligatures and curly quotes."""
    visible = _INVISIBLE.sub("", report)
    return visible if visible.isascii() else unicodedata.normalize("NFKC", visible).translate(_TYPOGRAPHY)


def _default_tokens(report: str) -> list[str]:
    """Lower-case words, numbers and punctuation. Only list numbers and repeated full stops are lost."""
    text = " ".join(as_typed(report).lower().split())
    tokens: list[str] = []
    for token in _TOKEN.findall(_LIST_NUMBER.sub(" ", text)):
        if token != "." or (tokens and tokens[-1] != "."):
            tokens.append(token)
    if tokens and tokens[-1] not in ".?!":
        tokens.append(".")
    return tokens


def _published_tokens(report: str) -> list[str]:
    """The cleaning behind published IU X-ray figures, faults included: "1.5 cm" becomes "15 cm"."""
    text = re.sub(r"\r\n?|\n", " ", report)
    for old, new in _PUBLISHED_REWRITES:
        text = text.replace(old, new)
    sentences = text.strip().lower().split(". ")
    return [token for part in sentences for token in (*part.translate(_PUBLISHED_DELETIONS).split(), ".")]


def sentences_of(words: Sequence[str]) -> Iterator[Sentence]:
    ends = [place + 1 for place, word in enumerate(words) if word == "." or place == len(words) - 1]
    return (tuple(words[start:end]) for start, end in zip([0, *ends], ends, strict=False))


def readable(tokens: Sequence[str]) -> str:
    """Tokens joined as a person would type them, with a capital to start each sentence."""
    text = re.sub(r" (?=[.,;:?!%)\]])|(?<=[(\[]) ", "", " ".join(tokens))
    return re.sub(r"(?:^|(?<=[.?!] ))\w", lambda letter: letter[0].upper(), text)
