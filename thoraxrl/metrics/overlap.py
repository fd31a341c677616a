"""The compiled counts that BLEU and ROUGE are made of."""

import numpy as np
from numba import njit

from thoraxrl.metrics.tokens import Ids, Texts

MAX_ORDER, NOWHERE = 4, -1
BITS = 62  # A sum of two such numbers still fits in an int64.
ONES = 2**BITS - 1


@njit(cache=True, nogil=True)
def ngram_matches(candidates: Texts, references: Texts) -> Ids:
    """[pairs, 4]: the candidate's 1- to 4-grams that are in the reference, each of those used once."""
    matches = np.zeros((len(candidates.starts), MAX_ORDER), np.int64)
    first_place = np.full(1 + max(_highest_id(candidates), _highest_id(references)), NOWHERE)  # in the reference
    for pair in range(len(matches)):
        candidate, reference = _text(candidates, pair), _text(references, pair)
        used = np.zeros(len(reference), np.int64)  # bit n: the (n+1)-gram that starts here is taken
        next_place = np.empty(len(reference), np.int64)  # of the same word
        for j in range(len(reference) - 1, -1, -1):
            next_place[j], first_place[reference[j]] = first_place[reference[j]], j
        for i in range(len(candidate)):
            found, j = 0, first_place[candidate[i]]
            while j != NOWHERE:
                for order in range(min(MAX_ORDER, len(candidate) - i, len(reference) - j)):
                    if candidate[i + order] != reference[j + order]:
                        break
                    bit = 1 << order
                    if not (found | used[j]) & bit:
                        found |= bit
                        used[j] |= bit
                        matches[pair, order] += 1
                j = next_place[j]
        for word in reference:
            first_place[word] = NOWHERE
    return matches


@njit(cache=True, nogil=True)
def common_subsequence_lengths(candidates: Texts, references: Texts) -> Ids:
    """By the bit-vector method of Crochemore et al. (2001): a row of the usual table is a 0 bit where it rises."""
    lengths = np.zeros(len(candidates.starts), np.int64)
    places = np.zeros(1 + max(_highest_id(candidates), _highest_id(references)), np.int64)
    for pair in range(len(lengths)):
        candidate, reference = _text(candidates, pair), _text(references, pair)
        carries = np.zeros(len(candidate), np.int64)
        for start in range(0, len(reference), BITS):
            part, row = reference[start : start + BITS], ONES
            for j, word in enumerate(part):
                places[word] |= 1 << j
            for i, word in enumerate(candidate):
                total = row + (row & places[word]) + carries[i]
                row, carries[i] = (total | (row & ~places[word])) & ONES, total >> BITS
            for j, word in enumerate(part):
                lengths[pair] += ~row >> j & 1
                places[word] = 0
    return lengths


@njit(cache=True, nogil=True)
def _text(texts: Texts, number: int) -> Ids:
    return texts.ids[texts.starts[number] : texts.ends[number]]


@njit(cache=True, nogil=True)
def _highest_id(texts: Texts) -> int:
    """`texts.ids` may hold a whole data set beside them."""
    highest = 0
    for number in range(len(texts.starts)):
        for word in _text(texts, number):
            if word > highest:
                highest = word
    return highest


def ngram_counts(texts: Texts) -> Ids:
    """[texts, 4]: how many 1- to 4-grams each text has."""
    return np.maximum(texts.lengths[:, None] - np.arange(MAX_ORDER), 0)
