"""What a generated report is taught from and scored against, under each protocol."""

from typing import NamedTuple

from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import Dataset
from thoraxrl.data.text import tokenise
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from thoraxrl.errors import UserError


class Reference(NamedTuple):
    words: list[str]
    complete: bool
    """False for a report that was cut short, which therefore has no end token."""

    def target(self, vocabulary: Vocabulary, max_tokens: int) -> list[int]:
        return [*vocabulary.encode(self.words), *[END] * self.complete][:max_tokens]


def training_vocabulary(dataset: Dataset, text: TextSettings) -> Vocabulary:
    def build() -> Vocabulary:
        reports = (tokenise(study.report or "", text.protocol) for study in dataset.split("train", "report"))
        vocabulary = Vocabulary.from_reports(reports, text.min_count)
        if len(vocabulary) == len(SPECIAL_WORDS):
            raise UserError(
                f"{dataset.source}: no word occurs {text.min_count} times in the training reports. "
                "Lower text.min_count."
            )
        return vocabulary

    return dataset.derive(("vocabulary", text), build)


def make_reference(report: str, text: TextSettings, vocabulary: Vocabulary) -> Reference:
    words = tokenise(report, text.protocol)
    if text.protocol == "default":
        return Reference(words, complete=True)
    room = text.max_tokens - 1  # The published code spends one position on its start token.
    return Reference(vocabulary.decode(vocabulary.encode(words[:room])), complete=len(words) <= room)
