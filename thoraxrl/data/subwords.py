"""A language model's own tokens as a writer's vocabulary. Rewards and scores still see words."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, takewhile
from typing import Any

from thoraxrl.data.settings import Protocol, TextSettings
from thoraxrl.data.studies import Study
from thoraxrl.data.text import UNKNOWN_WORD, Sentence, readable, sentences_of, tokenise
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS, UNKNOWN, Vocabulary


class SubwordVocabulary(Vocabulary):
    """`words` are tokens of the `tokenizer`, which is the JSON of a Hugging Face tokenizer."""

    def __init__(self, words: Sequence[str], tokenizer: str, protocol: Protocol) -> None:
        super().__init__(words)
        self.tokenizer, self._protocol = tokenizer, protocol

    def encode(self, words: Iterable[str]) -> list[int]:
        return super().encode(subwords(self.tokenizer, list(words)))

    def decode(self, ids: Iterable[int]) -> list[str]:
        text = self.text(ids)
        if self._protocol == "published":  # Its cleaning would take the brackets off <unk>.
            text = text.replace(UNKNOWN_WORD, "\0")
        words = [word.replace("\0", UNKNOWN_WORD) for word in tokenise(text, self._protocol)] if text else []
        # Cleaning adds a last full stop, and a reward must see whether the writer wrote one.
        return words[:-1] if words[-1:] == ["."] and not text.endswith(".") else words

    def text(self, ids: Iterable[int]) -> str:
        tokenizer, parts = load_tokenizer(self.tokenizer), []
        for unknown, run in groupby(takewhile(lambda id: id != END, ids), lambda id: id == UNKNOWN):
            parts.append(UNKNOWN_WORD if unknown else tokenizer.decode([tokenizer.token_to_id(self[n]) for n in run]))
        return " ".join(" ".join(parts).split())

    def __deepcopy__(self, memo: dict[int, Any]) -> SubwordVocabulary:
        return self  # Gymnasium copies its arguments for each environment.


@lru_cache(maxsize=4)
def load_tokenizer(described: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(described)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = True  # A report that spells one out is only text.
    return tokenizer


def subwords(tokenizer: str, words: Sequence[str]) -> Iterator[str]:
    """Sentence by sentence, so that a sentence has the same tokens wherever it stands."""
    for sentence in sentences_of(words):
        yield from _sentence_subwords(tokenizer, sentence)


@lru_cache(maxsize=2**16)
def _sentence_subwords(described: str, sentence: Sentence) -> list[str]:
    tokenizer, tokens = load_tokenizer(described), []
    for number, part in enumerate(f" {readable(sentence)}".split(UNKNOWN_WORD)):
        ids = tokenizer.encode(part.rstrip(), add_special_tokens=False).ids
        tokens += [*[UNKNOWN_WORD] * (number > 0), *map(tokenizer.id_to_token, ids)]
    return tokens


def training_subwords(
    studies: Iterable[Study], tokenizer: str, text: TextSettings, also: Iterable[Sentence]
) -> tuple[SubwordVocabulary, int]:
    """The tokens that enough patients' reports hold, and those of `also`; and the length of the longest report.

    A few thousand of a model's tokens suffice. Scoring only those halves a small model's arithmetic.
    """
    by_patient, longest = defaultdict[str, list[str]](list), 0
    for study in studies:
        tokens = list(subwords(tokenizer, tokenise(study.report or "", text.protocol)))
        by_patient[study.patient] += tokens
        longest = max(longest, len(tokens) + 1)
    counts = Counter(each for own in by_patient.values() for each in (set(own) if text.count_by == "patient" else own))
    counts.update({token: text.min_count for sentence in also for token in subwords(tokenizer, sentence)})
    common = {token for token, count in counts.items() if count >= text.min_count}
    return SubwordVocabulary([*SPECIAL_WORDS, *sorted(common - {*SPECIAL_WORDS})], tokenizer, text.protocol), longest
