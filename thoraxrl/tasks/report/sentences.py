"""Choosing, from the training reports, the sentences that a writer may use."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, compress

from thoraxrl.agents.settings import AllowedSentence
from thoraxrl.data.references import some_of
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import CHEXPERT_FINDINGS, Study
from thoraxrl.data.text import Sentence, sentences_of, tokenise
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.decided import name_findings
from thoraxrl.metrics.findings.labeller import Labeller, NoLabeller
from thoraxrl.metrics.findings.rules import statements
from thoraxrl.tasks.report.grounding import denied_by, is_normal

MOST_WORDS = 20_000  # The grammar holds a row as long as the vocabulary for each.
WAYS_TO_NAME_A_FINDING = 30
# Where fewer of the sentences qualify, reports are free text, and too few stock sentences would cripple the writer.
LEAST_COVERAGE = 0.25
REDACTION = re.compile(r"xxx|__")
OTHER_NAMES = ("enlarged mediastinum", "opacity", "nodule", "effusion", "pleural thickening", "catheter")
# A rare finding may be worded differently for every patient who has it. These are nobody's words.
NAMES_ALONE = {tuple(tokenise(name)) for name in (*CHEXPERT_FINDINGS, *OTHER_NAMES)}


class TrainingSentences:
    def __init__(self, studies: Sequence[Study], text: TextSettings) -> None:
        self._text = text
        self._said = [
            (study.patient, each)
            for study in some_of(studies)
            for each in sentences_of(tokenise(study.report or "", text.protocol))
        ]
        self._occurrences = Counter(each for _, each in self._said)

    def can_be_grounded(self) -> bool:
        """Whether enough of them describe a normal chest, in English."""
        return self._cover(filter(is_normal, self._occurrences))

    def allowed(
        self, vocabulary: Sequence[str], labeller: Labeller, stated_as: Mapping[str, str]
    ) -> list[AllowedSentence]:
        """Those written of several patients. They are stored with the model, so none may be one patient's own."""
        by_patient, read = self._text.count_by == "patient", not isinstance(labeller, NoLabeller)
        counts = Counter(each for _, each in set(self._said)) if by_patient else self._occurrences
        known = {word for word in vocabulary if not REDACTION.search(word)}
        candidates = {each for each in counts if counts[each] > 1} | NAMES_ALONE if by_patient else counts
        fitting = (each for each in candidates if known.issuperset(each) and len(each) < self._text.token_limit)
        sound = sorted((each for each in fitting if not faults(each, read)), key=lambda s: (-counts[s], len(s), s))
        recurring = [each for each in sound if counts[each] > 1]
        if not self._cover(recurring):
            return []
        if stated_as:
            stating = [_described(tuple(text.split()), [name], read) for name, text in stated_as.items()]
            normal = _within_limit(list(filter(is_normal, recurring)))
            return stating + [_described(each, [], read, denied_by(each)) for each in normal]
        named = name_findings(labeller, list(map(" ".join, sound)), CHEXPERT_FINDINGS)
        asserts = {each: list(compress(CHEXPERT_FINDINGS, row)) for each, row in zip(sound, named, strict=True)}
        alone = ([each for each in sound if asserts[each] == [name]] for name in CHEXPERT_FINDINGS)
        wanted = dict.fromkeys([*(each for ways in alone for each in ways[:WAYS_TO_NAME_A_FINDING]), *recurring])
        return [_described(each, asserts[each], read) for each in _within_limit(list(wanted))]

    def _cover(self, sentences: Iterable[Sentence]) -> bool:
        return sum(map(self._occurrences.__getitem__, sentences)) >= LEAST_COVERAGE * max(1, len(self._said))


def _within_limit(sentences: list[Sentence]) -> list[Sentence]:
    return sentences[: bisect_right(list(accumulate(map(len, sentences))), MOST_WORDS)]


def _described(words: Sentence, asserts: list[str], read: bool, also_denies: Iterable[str] = ()) -> AllowedSentence:
    said = sorted(statements(" ".join(words))) if read else []
    denies = {each.finding for each in said if not each.asserted}.union(also_denies).difference(asserts)
    topics = {each.finding for each in said if not each.implied}.union(asserts)
    return AllowedSentence(text=" ".join(words), asserts=asserts, denies=sorted(denies), topics=sorted(topics))
