"""Whether a report reads as one: it ends its last sentence, says nothing twice, and does not contradict itself."""

from collections.abc import Sequence

from thoraxrl.data.text import Sentence, sentences_of
from thoraxrl.metrics.findings.rules import statements

REPEATED_WORDS = 4


def phrases_of(sentence: Sentence) -> list[Sentence]:
    """The runs of words that a report should hold only once."""
    return [sentence[start : start + REPEATED_WORDS] for start in range(max(1, len(sentence) - REPEATED_WORDS + 1))]


def faults(words: Sequence[str], in_english: bool = True) -> set[str]:
    """Which of `unfinished`, `repeats` and `contradicts` apply."""
    sentences = list(sentences_of(words))
    said = [each for sentence in sentences if in_english for each in statements(" ".join(sentence))]
    phrases = [phrase for sentence in sentences for phrase in phrases_of(sentence)]
    outright = [each for each in said if not each.implied]
    asserted, denied = ({each.finding for each in said if each.asserted == side} for side in (True, False))
    tests = {
        "unfinished": not words or words[-1] != "." or (".",) in sentences,
        "repeats": any(len(set(parts)) < len(parts) for parts in (phrases, outright)),
        "contradicts": bool(asserted & denied),
    }
    return {name for name, failed in tests.items() if failed}
