"""Choosing, from the training reports, the sentences that a writer may use."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, compress, takewhile

from thoraxrl.agents.caller import CALLED, FINDINGS
from thoraxrl.agents.settings import UsableSentence
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.text import sentences_of, tokenise
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.labeller import Labeller
from thoraxrl.metrics.findings.rules import statements

MOST_REPORTS = 20_000
MOST_WORDS = 20_000  # The grammar holds a row as long as the vocabulary for each.
WAYS_TO_NAME_A_FINDING = 30
# Where fewer of the sentences recur, reports are free text, and too few stock sentences would cripple the writer.
LEAST_COVERAGE = 0.25
REDACTION = re.compile(r"xxx|__")


def usable_sentences(
    reports: Sequence[str], text: TextSettings, vocabulary: Sequence[str], labeller: Labeller
) -> list[UsableSentence]:
    """Those that recur, and for a finding that has few of those, its shortest others."""
    some = reports[:: 1 + len(reports) // MOST_REPORTS]
    counts = Counter(each for report in some for each in sentences_of(tokenise(report, text.protocol)))
    known = {word for word in vocabulary if not REDACTION.search(word)}
    sound = [each for each in counts if known.issuperset(each) and len(each) < text.max_tokens and not faults(each)]
    sound.sort(key=lambda each: (-counts[each], len(each), each))
    recurring = [each for each in sound if counts[each] > 1]
    if sum(map(counts.__getitem__, recurring)) < LEAST_COVERAGE * counts.total():
        return []
    named = dict(zip(sound, labeller.named([" ".join(each) for each in sound])[:, CALLED], strict=True))
    alone = ([each for each in sound if named[each][n] and named[each].sum() == 1] for n in range(len(FINDINGS)))
    wanted = list(dict.fromkeys([*(each for ways in alone for each in ways[:WAYS_TO_NAME_A_FINDING]), *recurring]))
    room = len(list(takewhile(lambda total: total <= MOST_WORDS, accumulate(map(len, wanted)))))
    return [_described(" ".join(each), list(compress(FINDINGS, named[each]))) for each in wanted[:room]]


def _described(text: str, asserts: list[str]) -> UsableSentence:
    said = sorted(statements(text))
    denies = {each.finding for each in said if not each.asserted}.difference(asserts)
    topics = {each.finding for each in said if not each.implied}.union(asserts)
    return UsableSentence(text=text, asserts=asserts, denies=sorted(denies), topics=sorted(topics))
