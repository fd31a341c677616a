"""Batches of token ids, and the lexicon that says which ids METEOR treats as alike."""

from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from thoraxrl.metrics.synonyms import synonyms

Ids = NDArray[np.int64]
Scores = NDArray[np.float64]


class Texts(NamedTuple):
    """Text `i` is `ids[starts[i]:ends[i]]`, so a batch needs no padding and rows can share storage."""

    ids: Ids
    starts: Ids
    ends: Ids

    @classmethod
    def pack(cls, texts: Sequence[Sequence[int]]) -> Self:
        bounds = np.cumsum([0, *map(len, texts)], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(texts), np.int64), bounds[:-1], bounds[1:])

    @classmethod
    def from_padded(cls, rows: Ids, lengths: Ids) -> Self:
        starts = np.arange(len(rows), dtype=np.int64) * rows.shape[1]
        return cls(np.array(rows, dtype=np.int64).ravel(), starts, starts + lengths)

    @property
    def lengths(self) -> Ids:
        return self.ends - self.starts

    def lists(self) -> list[list[int]]:
        return [self.ids[start:end].tolist() for start, end in zip(self.starts, self.ends, strict=True)]

    def take(self, rows: Ids) -> Texts:
        return Texts(self.ids, self.starts[rows], self.ends[rows])

    def shortened(self, by: NDArray[np.bool_]) -> Texts:
        return Texts(self.ids, self.starts, self.ends - by)


class WordLinks(NamedTuple):
    """For each word id, the id of its lower-case form and of its stem; for each stem, its synonymous stems."""

    lower_case: Ids
    stem: Ids
    synonyms: Texts


class Lexicon:
    """Gives each distinct word an id, in order of first appearance."""

    def __init__(self, words: Iterable[str]) -> None:
        self._ids = _number(words)
        self.words = tuple(self._ids)

    def pack(self, texts: Iterable[Sequence[str]]) -> Texts:
        return Texts.pack([[self._ids[word] for word in text] for text in texts])

    def unpack(self, texts: Texts) -> list[list[str]]:
        return [[self.words[id] for id in ids] for ids in texts.lists()]

    @cached_property
    def links(self) -> WordLinks:
        lowered = [word.lower() for word in self.words]
        stems = [_stem(word) for word in lowered]
        lower_ids, stem_ids = _number(lowered), _number(stems)
        # NLTK looks synonyms up after stemming, so both sides of a link are stems.
        linked = [sorted(stem_ids[word] for word in synonyms(stem) if word in stem_ids) for stem in stem_ids]
        return WordLinks(
            np.array([lower_ids[word] for word in lowered], np.int64),
            np.array([stem_ids[stem] for stem in stems], np.int64),
            Texts.pack(linked),
        )


def pack_pairs(
    candidates: Sequence[Sequence[str]], references: Sequence[Sequence[str]]
) -> tuple[Texts, Texts, Lexicon]:
    if len(candidates) != len(references):
        raise ValueError(f"{len(candidates)} candidates cannot be paired with {len(references)} references")
    lexicon = Lexicon(chain(*candidates, *references))
    return lexicon.pack(candidates), lexicon.pack(references), lexicon


def _number(words: Iterable[str]) -> dict[str, int]:
    return {word: id for id, word in enumerate(dict.fromkeys(words))}


@cache
def _stem(word: str) -> str:
    from nltk.stem.porter import PorterStemmer  # NLTK takes a second to import, and only METEOR needs it.

    return PorterStemmer().stem(word)
