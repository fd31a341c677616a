"""Every text score for a set of generated reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from rouge_score.tokenize import tokenize as rouge_score_tokens

from thoraxrl.data.studies import OBSERVATIONS
from thoraxrl.metrics.bleu import bleu_counts, corpus_bleu, sentence_bleu
from thoraxrl.metrics.bootstrap import Estimates, mean_where_defined, ratio
from thoraxrl.metrics.cider import cider
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.decided import name_findings
from thoraxrl.metrics.findings.incidental import INCIDENTAL_FINDINGS
from thoraxrl.metrics.findings.labeller import KEY_FINDINGS, Labeller
from thoraxrl.metrics.meteor import meteor
from thoraxrl.metrics.rouge import rouge_l, rouge_n
from thoraxrl.metrics.tokens import Scores, pack_pairs

Reports = Sequence[Sequence[str]]

SCORED_FINDINGS = (*OBSERVATIONS, *INCIDENTAL_FINDINGS)
MEANS = {"finding_f1": OBSERVATIONS, "key_finding_f1": KEY_FINDINGS, "incidental_finding_f1": INCIDENTAL_FINDINGS}


@dataclass(frozen=True)
class ReportScores:
    """Each pair's scores and counts. Every corpus score is a function of their sums, so resampling is cheap."""

    each: dict[str, Scores]
    counts: dict[str, np.ndarray]

    @classmethod
    def mean(cls, several: Sequence[Self]) -> Self:
        groups = zip(*((scores.each, scores.counts) for scores in several), strict=True)
        return cls(*({key: np.mean([part[key] for part in parts], axis=0) for key in parts[0]} for parts in groups))

    def __call__(self, weights: np.ndarray) -> Estimates:
        bleu = corpus_bleu(weights @ self.counts["bleu"])
        estimates = {f"bleu_{order + 1}": scores for order, scores in enumerate(bleu.T)}
        for name, scores in self.each.items():
            if name != "sentence_bleu_4":
                estimates[name] = weights @ scores / weights.sum(1)
        return estimates | (self._finding_estimates(weights) if "agreed" in self.counts else {})

    def _finding_estimates(self, weights: np.ndarray) -> Estimates:
        agreed, written, wanted = (weights @ self.counts[name] for name in ("agreed", "written", "wanted"))
        by_label = {
            "precision": ratio(agreed, written),
            "recall": ratio(agreed, wanted),
            "f1": ratio(2 * agreed, (written + wanted) * (wanted > 0)),
            "positives": wanted,
        }
        each = {f"{name}/{key}": v[:, i] for i, name in enumerate(SCORED_FINDINGS) for key, v in by_label.items()}
        return {key: mean_where_defined([each[f"{name}/f1"] for name in names]) for key, names in MEANS.items()} | each


def score_reports(candidates: Reports, references: Reports) -> ReportScores:
    """Score lists of words, pair by pair."""
    written, wanted, lexicon = pack_pairs(candidates, references)
    each = {
        "sentence_bleu_4": sentence_bleu(written, wanted),
        "meteor": meteor(written, wanted, lexicon),
        "rouge_l": rouge_l(written, wanted),
        "cider": cider(written, wanted),
        **_rouge_score_measures(candidates, references),
    }
    return ReportScores(each, {"bleu": bleu_counts(written, wanted)})


def score_with_findings(
    candidates: Reports, references: Reports, originals: Sequence[str], labeller: Labeller
) -> ReportScores:
    """The true findings are read from the `originals`, which no protocol has cut or blurred."""
    scores = score_reports(candidates, references)
    sides = [" ".join(words) for words in candidates], originals
    written, wanted = (name_findings(labeller, reports, SCORED_FINDINGS) for reports in sides)
    read = labeller.reads(originals)
    written, wanted = written & read[:, None], wanted & read[:, None]
    coherent = [not faults(words, in_english) for words, in_english in zip(candidates, read, strict=True)]
    each = scores.each | {"coherent": np.array(coherent, np.float64)}
    return ReportScores(each, scores.counts | {"agreed": written & wanted, "written": written, "wanted": wanted})


def _rouge_score_measures(candidates: Reports, references: Reports) -> dict[str, Scores]:
    """The rouge-score package drops punctuation, and weighs precision and recall equally."""
    sides = ([rouge_score_tokens(" ".join(words), None) for words in side] for side in (candidates, references))
    written, wanted, _ = pack_pairs(*sides)
    by_order = rouge_n(written, wanted)
    return {"rouge_1_f": by_order[:, 0], "rouge_2_f": by_order[:, 1], "rouge_l_f": rouge_l(written, wanted, beta=1)}
