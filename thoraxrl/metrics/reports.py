"""Every text score for a set of generated reports."""

from collections.abc import Sequence
from typing import NamedTuple

from rouge_score.tokenize import tokenize as rouge_score_tokens

from thoraxrl.metrics.bleu import corpus_bleu, sentence_bleu
from thoraxrl.metrics.cider import cider
from thoraxrl.metrics.meteor import meteor
from thoraxrl.metrics.rouge import rouge_l, rouge_n
from thoraxrl.metrics.tokens import Scores, pack_pairs

Reports = Sequence[Sequence[str]]


class ReportScores(NamedTuple):
    corpus: dict[str, float]
    each: dict[str, Scores]


def score_reports(candidates: Reports, references: Reports) -> ReportScores:
    """Score lists of words, pair by pair."""
    written, wanted, lexicon = pack_pairs(candidates, references)
    averaged = {
        "meteor": meteor(written, wanted, lexicon),
        "rouge_l": rouge_l(written, wanted),
        "cider": cider(written, wanted),
        **_rouge_score_measures(candidates, references),
    }
    corpus = {f"bleu_{order}": float(score) for order, score in enumerate(corpus_bleu(written, wanted), 1)}
    corpus |= {name: float(scores.mean()) for name, scores in averaged.items()}
    return ReportScores(corpus, {"sentence_bleu_4": sentence_bleu(written, wanted), **averaged})


def _rouge_score_measures(candidates: Reports, references: Reports) -> dict[str, Scores]:
    """The rouge-score package drops punctuation, and weighs precision and recall equally."""
    sides = ([rouge_score_tokens(" ".join(words), None) for words in side] for side in (candidates, references))
    written, wanted, _ = pack_pairs(*sides)
    by_order = rouge_n(written, wanted)
    return {"rouge_1_f": by_order[:, 0], "rouge_2_f": by_order[:, 1], "rouge_l_f": rouge_l(written, wanted, beta=1)}
