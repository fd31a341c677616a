"""What a generated report is taught from and scored against, under each protocol."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from thoraxrl.data.sampling import evenly_spaced
from thoraxrl.data.settings import MOST_TOKENS, USUAL_TOKENS, Protocol, TextSettings
from thoraxrl.data.studies import Dataset, Study
from thoraxrl.data.text import tokenise
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from thoraxrl.errors import UserError

MOST_REPORTS = 20_000


class Reference(NamedTuple):
    words: list[str]
    complete: bool
    """False for a report that was cut short, which therefore has no end token."""

    def target(self, vocabulary: Vocabulary, max_tokens: int) -> list[int]:
        return [*vocabulary.encode(self.words), *[END] * self.complete][:max_tokens]


def some_of(studies: Sequence[Study]) -> Sequence[Study]:
    """An even spread of them, large enough to show which sentences are common."""
    return evenly_spaced(studies, MOST_REPORTS)


class TrainingText(NamedTuple):
    occurrences: Counter[str]
    patients: Counter[str]
    """How many patients' reports hold each word."""
    lengths: list[int]
    """Of each report, with its end token."""


def training_text(dataset: Dataset, protocol: Protocol) -> TrainingText:
    def count() -> TrainingText:
        counted, reports = TrainingText(Counter(), Counter(), []), defaultdict(list)
        for study in dataset.studies:
            if study.split == "train" and study.report:
                reports[study.patient].append(study.report)
        for own in reports.values():
            each = [tokenise(report, protocol) for report in own]
            counted.occurrences.update(chain(*each))
            counted.patients.update({*chain(*each)})
            counted.lengths.extend(len(words) + 1 for words in each)
        return counted

    return dataset.derive(("training text", protocol), count)


def fitted_text(dataset: Dataset, text: TextSettings) -> TextSettings:
    """With `max_tokens` filled in. The published protocol has its own, whatever the data."""
    if text.max_tokens is None and text.protocol == "default":
        longest = max([USUAL_TOKENS, *training_text(dataset, text.protocol).lengths])
        return text.model_copy(update={"max_tokens": min(longest, MOST_TOKENS)})
    return text.model_copy(update={"max_tokens": text.token_limit})


def writer_vocabulary(dataset: Dataset, text: TextSettings) -> Vocabulary:
    """The words that a writer may learn. They are stored with it, so none may be one patient's own."""
    counted = training_text(dataset, text.protocol)
    by_patient = text.count_by == "patient"
    vocabulary = Vocabulary.from_counts(counted.patients if by_patient else counted.occurrences, text.min_count)
    if len(vocabulary) == len(SPECIAL_WORDS):
        dataset.split("train", "report")  # An empty split is the likelier cause.
        how_often = f"in the reports of {text.min_count} patients" if by_patient else f"{text.min_count} times"
        raise UserError(f"{dataset.source}: no word occurs {how_often} in the training split. Lower text.min_count.")
    return vocabulary


def training_vocabulary(dataset: Dataset, text: TextSettings, known: Iterable[str] = ()) -> Vocabulary:
    """The words that the published protocol leaves in a reference, beside those `known` to the writer."""
    counts = training_text(dataset, text.protocol).occurrences
    return Vocabulary.from_counts({**counts, **dict.fromkeys(known, text.min_count)}, text.min_count)


def make_reference(report: str, text: TextSettings, vocabulary: Vocabulary) -> Reference:
    words = list(map(sys.intern, tokenise(report, text.protocol)))  # Apart, a large split's would take a gigabyte.
    if text.protocol == "default":
        return Reference(words, complete=True)
    room = text.token_limit - 1  # The published code spends one position on its start token.
    return Reference(vocabulary.decode(vocabulary.encode(words[:room])), complete=len(words) <= room)
