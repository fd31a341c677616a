"""METEOR as NLTK computes it: exact, stem and synonym matches, with a penalty for fragments."""

import numpy as np
from numba import njit

from thoraxrl.metrics.tokens import Ids, Lexicon, Scores, Texts

PRECISION_WEIGHT, PENALTY_EXPONENT, PENALTY_WEIGHT = 0.9, 3.0, 0.5
UNMATCHED = -1


def meteor(candidates: Texts, references: Texts, lexicon: Lexicon) -> Scores:
    matches, chunks = _matches_and_chunks(candidates, references, *lexicon.links)
    weighted_length = PRECISION_WEIGHT * references.lengths + (1 - PRECISION_WEIGHT) * candidates.lengths
    harmonic_mean = matches / np.maximum(weighted_length, 1)
    return harmonic_mean * (1 - PENALTY_WEIGHT * (chunks / np.maximum(matches, 1)) ** PENALTY_EXPONENT)


@njit(cache=True, nogil=True)
def _matches_and_chunks(
    candidates: Texts, references: Texts, lower_case: Ids, stem: Ids, synonyms: Texts
) -> tuple[Ids, Ids]:
    matches = np.zeros(len(candidates.starts), np.int64)
    chunks = np.zeros(len(candidates.starts), np.int64)
    accepted = np.zeros(len(stem), np.bool_)  # the forms that the current candidate word can match
    for pair in range(len(matches)):
        candidate = candidates.ids[candidates.starts[pair] : candidates.ends[pair]]
        reference = references.ids[references.starts[pair] : references.ends[pair]]
        partner = np.full(len(candidate), UNMATCHED)
        taken = np.zeros(len(reference), np.bool_)
        for stage in range(3):
            forms = lower_case if stage == 0 else stem
            # NLTK pairs from the right on both sides, and the choice decides the number of chunks.
            for i in range(len(candidate) - 1, -1, -1):
                if partner[i] != UNMATCHED:
                    continue
                form = forms[candidate[i]]
                first, last = (synonyms.starts[form], synonyms.ends[form]) if stage == 2 else (0, 0)
                accepted[form] = True
                for link in range(first, last):
                    accepted[synonyms.ids[link]] = True
                for j in range(len(reference) - 1, -1, -1):
                    if accepted[forms[reference[j]]] and not taken[j]:
                        partner[i], taken[j] = j, True
                        break
                accepted[form] = False
                for link in range(first, last):
                    accepted[synonyms.ids[link]] = False
        for i in range(len(candidate)):
            if partner[i] != UNMATCHED:
                matches[pair] += 1
                chunks[pair] += i == 0 or partner[i - 1] == UNMATCHED or partner[i - 1] + 1 != partner[i]
    return matches, chunks
