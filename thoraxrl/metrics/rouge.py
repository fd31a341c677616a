"""ROUGE of each pair of texts."""

import numpy as np

from thoraxrl.metrics.overlap import common_subsequence_lengths, ngram_counts, ngram_matches
from thoraxrl.metrics.tokens import Ids, Scores, Texts

COCO_BETA = 1.2


def rouge_l(candidates: Texts, references: Texts, beta: float = COCO_BETA) -> Scores:
    common = common_subsequence_lengths(candidates, references)
    return _f_measure(common, candidates.lengths, references.lengths, beta)


def rouge_n(candidates: Texts, references: Texts) -> Scores:
    """[pairs, 4]: the F1 of ROUGE-1 to ROUGE-4."""
    matches = ngram_matches(candidates, references)
    return _f_measure(matches, ngram_counts(candidates), ngram_counts(references), beta=1)


def _f_measure(matches: Ids, in_candidate: Ids, in_reference: Ids, beta: float) -> Scores:
    return (1 + beta**2) * matches / np.maximum(in_candidate + beta**2 * in_reference, 1)
