"""CIDEr as the COCO caption scorer gives it (CIDEr-D), with document frequencies from the references."""

import numpy as np

from thoraxrl.metrics.overlap import MAX_ORDER, ngram_counts
from thoraxrl.metrics.tokens import Scores, Texts

LENGTH_SIGMA = 6.0


def cider(candidates: Texts, references: Texts) -> Scores:
    pairs = len(candidates.starts)
    both = (candidates, references)
    words = np.concatenate(
        [texts.ids[start:end] for texts in both for start, end in zip(texts.starts, texts.ends, strict=True)]
    )
    lengths = np.concatenate([texts.lengths for texts in both])
    text = np.repeat(np.arange(2 * pairs), lengths)
    room = np.cumsum(lengths)[text] - np.arange(len(words))
    word_kinds = words.max(initial=0) + 1

    similarity = np.zeros(pairs)
    starts, grams = np.arange(len(words)), np.zeros(len(words), np.int64)
    for order in range(MAX_ORDER):
        fits = room[starts] > order
        starts = starts[fits]
        grams = np.unique(grams[fits] * word_kinds + words[starts + order], return_inverse=True)[1]
        similarity += _clipped_cosine(text[starts], grams, pairs)

    # The COCO scorer measures length in bigrams.
    difference = ngram_counts(candidates)[:, 1] - ngram_counts(references)[:, 1]
    return 10 * similarity / MAX_ORDER * np.exp(-(difference**2) / (2 * LENGTH_SIGMA**2))


def _clipped_cosine(text: np.ndarray, grams: np.ndarray, pairs: int) -> Scores:
    """Texts below `pairs` are the candidates, and text `pairs + i` is the reference of text `i`."""
    kinds = grams.max(initial=0) + 1
    cells, counts = np.unique(text * kinds + grams, return_counts=True)
    text, grams = np.divmod(cells, kinds)
    frequency = np.bincount(grams[text >= pairs], minlength=kinds)
    weights = counts * np.log(pairs / np.maximum(frequency[grams], 1))
    norms = np.sqrt(np.bincount(text, weights**2, minlength=2 * pairs))
    _, mine, theirs = np.intersect1d(cells + pairs * kinds, cells, assume_unique=True, return_indices=True)
    shared = np.minimum(weights[mine], weights[theirs]) * weights[theirs]
    scale = norms[:pairs] * norms[pairs:]
    return np.bincount(text[mine], shared, minlength=pairs) / np.where(scale > 0, scale, 1)
