"""The words that a report writer knows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from thoraxrl.data.text import UNKNOWN_WORD, readable

END, UNKNOWN = 0, 1
SPECIAL_WORDS = ("<end>", UNKNOWN_WORD)


class Vocabulary(Sequence[str]):
    """Words by id. Id 0 ends a report (and starts and pads one); id 1 stands for any other word."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words = tuple(words)
        self._ids = {word: id for id, word in enumerate(words)}

    @classmethod
    def from_counts(cls, counts: Mapping[str, int], min_count: int) -> Self:
        common = {word for word, count in counts.items() if count >= min_count}
        return cls([*SPECIAL_WORDS, *sorted(common.difference(SPECIAL_WORDS))])

    def __len__(self) -> int:
        return len(self.words)

    def __getitem__(self, id: Any) -> Any:
        return self.words[id]

    def encode(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The words before the first end token."""
        words = []
        for id in ids:
            if id == END:
                break
            words.append(self.words[id])
        return words

    def text(self, ids: Iterable[int]) -> str:
        return readable(self.decode(ids))
