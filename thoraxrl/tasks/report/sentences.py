"""Choosing, from the training reports, the sentences that a writer may use."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, compress, takewhile

from thoraxrl.agents.settings import AllowedSentence
from thoraxrl.agents.writer.findings import FINDING_COLUMNS, FINDINGS
from thoraxrl.data.references import some_of
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import Study
from thoraxrl.data.text import sentences_of, tokenise
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.labeller import Labeller, NoLabeller
from thoraxrl.metrics.findings.rules import statements

MOST_WORDS = 20_000  # The grammar holds a row as long as the vocabulary for each.
WAYS_TO_NAME_A_FINDING = 30
# Where fewer of the sentences recur, reports are free text, and too few stock sentences would cripple the writer.
LEAST_COVERAGE = 0.25
REDACTION = re.compile(r"xxx|__")
OTHER_NAMES = ("enlarged mediastinum", "opacity", "nodule", "effusion", "pleural thickening", "catheter")
# A rare finding may be worded differently for every patient who has it. These are nobody's words.
PLAIN_STATEMENTS = {tuple(tokenise(name)) for name in (*FINDINGS, *OTHER_NAMES)}


def allowed_sentences(
    studies: Sequence[Study], text: TextSettings, vocabulary: Sequence[str], labeller: Labeller
) -> list[AllowedSentence]:
    """Those written of several patients. They are stored with the model, so none may be one patient's own."""
    some, by_patient = some_of(studies), text.count_by == "patient"
    said = [(s.patient, each) for s in some for each in sentences_of(tokenise(s.report or "", text.protocol))]
    occurrences = Counter(each for _, each in said)
    counts = Counter(each for _, each in set(said)) if by_patient else occurrences
    known = {word for word in vocabulary if not REDACTION.search(word)}
    candidates = {each for each in counts if counts[each] > 1} | PLAIN_STATEMENTS if by_patient else counts
    read = not isinstance(labeller, NoLabeller)
    fitting = (each for each in candidates if known.issuperset(each) and len(each) < text.token_limit)
    sound = [each for each in fitting if not faults(each, read)]
    sound.sort(key=lambda each: (-counts[each], len(each), each))
    recurring = [each for each in sound if counts[each] > 1]
    if sum(map(occurrences.__getitem__, recurring)) < LEAST_COVERAGE * len(said):
        return []
    named = dict(zip(sound, labeller.named([" ".join(each) for each in sound])[:, FINDING_COLUMNS], strict=True))
    alone = ([each for each in sound if named[each][n] and named[each].sum() == 1] for n in range(len(FINDINGS)))
    wanted = list(dict.fromkeys([*(each for ways in alone for each in ways[:WAYS_TO_NAME_A_FINDING]), *recurring]))
    room = len(list(takewhile(lambda total: total <= MOST_WORDS, accumulate(map(len, wanted)))))
    return [_described(" ".join(each), list(compress(FINDINGS, named[each])), read) for each in wanted[:room]]


def _described(text: str, asserts: list[str], read: bool) -> AllowedSentence:
    said = sorted(statements(text)) if read else []
    denies = {each.finding for each in said if not each.asserted}.difference(asserts)
    topics = {each.finding for each in said if not each.implied}.union(asserts)
    return AllowedSentence(text=text, asserts=asserts, denies=sorted(denies), topics=sorted(topics))
