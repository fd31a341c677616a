"""The compiled counts that BLEU and ROUGE are made of."""

import numpy as np
from numba import njit

from thoraxrl.metrics.tokens import Ids, Texts

MAX_ORDER = 4


@njit(cache=True, nogil=True)
def ngram_matches(candidates: Texts, references: Texts) -> Ids:
    """[pairs, 4]: the candidate's 1- to 4-grams that are in the reference, each of those used once."""
    matches = np.zeros((len(candidates.starts), MAX_ORDER), np.int64)
    for pair in range(len(matches)):
        candidate = candidates.ids[candidates.starts[pair] : candidates.ends[pair]]
        reference = references.ids[references.starts[pair] : references.ends[pair]]
        used = np.zeros(len(reference), np.int64)  # bit n: the (n+1)-gram that starts here is taken
        for i in range(len(candidate)):
            found = 0
            for j in range(len(reference)):
                if candidate[i] != reference[j]:
                    continue
                for order in range(min(MAX_ORDER, len(candidate) - i, len(reference) - j)):
                    if candidate[i + order] != reference[j + order]:
                        break
                    bit = 1 << order
                    if not (found | used[j]) & bit:
                        found |= bit
                        used[j] |= bit
                        matches[pair, order] += 1
    return matches


@njit(cache=True, nogil=True)
def common_subsequence_lengths(candidates: Texts, references: Texts) -> Ids:
    lengths = np.zeros(len(candidates.starts), np.int64)
    for pair in range(len(lengths)):
        reference = references.ids[references.starts[pair] : references.ends[pair]]
        row = np.zeros(len(reference) + 1, np.int64)
        for word in candidates.ids[candidates.starts[pair] : candidates.ends[pair]]:
            diagonal = 0
            for j in range(len(reference)):
                above = row[j + 1]
                row[j + 1] = max(above, row[j], diagonal + (word == reference[j]))
                diagonal = above
        lengths[pair] = row[-1]
    return lengths


def ngram_counts(texts: Texts) -> Ids:
    """[texts, 4]: how many 1- to 4-grams each text has."""
    return np.maximum(texts.lengths[:, None] - np.arange(MAX_ORDER), 0)
