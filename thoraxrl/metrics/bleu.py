"""BLEU for a corpus, as the COCO caption scorer gives it, and for one report, as NLTK does."""

import numpy as np

from thoraxrl.metrics.overlap import MAX_ORDER, ngram_counts, ngram_matches
from thoraxrl.metrics.tokens import Scores, Texts

SMOOTHING = 0.1


def corpus_bleu(candidates: Texts, references: Texts) -> Scores:
    """BLEU-1 to BLEU-4."""
    precisions = _coco_ratio(ngram_matches(candidates, references).sum(0), ngram_counts(candidates).sum(0))
    length_ratio = _coco_ratio(candidates.lengths.sum(), references.lengths.sum())
    brevity = np.exp(min(0, 1 - 1 / length_ratio))
    return brevity * np.cumprod(precisions) ** (1 / np.arange(1, MAX_ORDER + 1))


def sentence_bleu(candidates: Texts, references: Texts) -> Scores:
    """BLEU-4 of each pair. An order with no match counts a tenth of one (NLTK's smoothing method 1)."""
    matches = ngram_matches(candidates, references)
    precisions = np.maximum(matches, SMOOTHING) / np.maximum(ngram_counts(candidates), 1)
    brevity = np.exp(np.minimum(0, 1 - references.lengths / np.maximum(candidates.lengths, 1)))
    return (matches[:, 0] > 0) * brevity * precisions.prod(1) ** (1 / MAX_ORDER)


def _coco_ratio(numerator: np.ndarray, denominator: np.ndarray) -> Scores:
    return (numerator + 1e-15) / (denominator + 1e-9)
