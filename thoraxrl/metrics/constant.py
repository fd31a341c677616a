"""The best report that ignores the image: common training sentences, chosen and ordered for BLEU-4 plus ROUGE-L."""

import heapq
from collections import Counter
from itertools import chain

import numpy as np

from thoraxrl.data.sampling import evenly_spaced
from thoraxrl.data.text import Sentence, sentences_of
from thoraxrl.metrics.bleu import bleu_counts, corpus_bleu
from thoraxrl.metrics.reports import Reports
from thoraxrl.metrics.rouge import rouge_l
from thoraxrl.metrics.tokens import Lexicon, Texts

CANDIDATE_SENTENCES, MOST_REFERENCES, MOST_ROUNDS = 40, 600, 30
# Every change is tried on a sample of the references, and only the best few on all.
SAMPLED_REFERENCES, SHORT_LIST = 100, 32


def best_constant_report(training: Reports, references: Reports) -> list[str]:
    """Add, replace or drop one sentence at a time, for as long as the score on `references` rises."""
    common = [each for each, _ in Counter(chain(*map(sentences_of, training))).most_common(CANDIDATE_SENTENCES)]
    references = references[:: -(-len(references) // MOST_REFERENCES)]
    lexicon = Lexicon(chain(*common, *references))
    every = lexicon.pack(references)
    sample = every.take(np.array(evenly_spaced(range(len(references)), SAMPLED_REFERENCES)))

    def score(report: list[Sentence], wanted: Texts = every) -> float:
        written = lexicon.pack([list(chain(*report))]).take(np.zeros_like(wanted.starts))
        return corpus_bleu(bleu_counts(written, wanted).sum(0))[-1] + rouge_l(written, wanted).mean()

    best: list[Sentence] = []
    for _ in range(MOST_ROUNDS):
        parts = [(best[:at], best[at + gap :]) for gap in (0, 1) for at in range(len(best) + 1 - gap)]
        changed = [[*before, new, *after] for before, after in parts for new in common if new not in before + after]
        changed += [before + after for before, after in parts]
        challenger = max(heapq.nlargest(SHORT_LIST, changed, key=lambda each: score(each, sample)), key=score)
        if score(challenger) <= score(best):
            break
        best = challenger
    return list(chain(*best))
