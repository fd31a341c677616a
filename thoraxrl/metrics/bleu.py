"""BLEU for a corpus, as the COCO caption scorer gives it, and for one report, as NLTK does."""

import numpy as np

from thoraxrl.metrics.overlap import MAX_ORDER, ngram_counts, ngram_matches
from thoraxrl.metrics.tokens import Ids, Scores, Texts

SMOOTHING = 0.1


def bleu_counts(candidates: Texts, references: Texts) -> Ids:
    """[pairs, 9]: the matches and the n-grams of each order, and the reference's length."""
    return np.column_stack([ngram_matches(candidates, references), ngram_counts(candidates), references.lengths])


def corpus_bleu(totals: np.ndarray) -> Scores:
    """[..., 4]: BLEU-1 to BLEU-4, from `bleu_counts` summed over a corpus."""
    matches, ngrams, reference_length = np.split(totals, [MAX_ORDER, 2 * MAX_ORDER], axis=-1)
    brevity = np.exp(np.minimum(0, 1 - 1 / _coco_ratio(ngrams[..., :1], reference_length)))
    return brevity * np.cumprod(_coco_ratio(matches, ngrams), axis=-1) ** (1 / np.arange(1, MAX_ORDER + 1))


def sentence_bleu(candidates: Texts, references: Texts) -> Scores:
    """BLEU-4 of each pair. An order with no match counts a tenth of one (NLTK's smoothing method 1)."""
    matches = ngram_matches(candidates, references)
    precisions = np.maximum(matches, SMOOTHING) / np.maximum(ngram_counts(candidates), 1)
    brevity = np.exp(np.minimum(0, 1 - references.lengths / np.maximum(candidates.lengths, 1)))
    return (matches[:, 0] > 0) * brevity * precisions.prod(1) ** (1 / MAX_ORDER)


def _coco_ratio(numerator: np.ndarray, denominator: np.ndarray) -> Scores:
    return (numerator + 1e-15) / (denominator + 1e-9)
