"""Invented reports with the length and variety of MIMIC-CXR's: about 75 tokens each, and some 10,000 words in all.

They mix stock normal sentences, findings and free text, whose words follow Zipf's law.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from thoraxrl.tasks.report.grounding import WORDINGS

SYLLABLES = [first + second for first, second in product("bdfgklmnprstvz", "aeiou")]
WORDS, STOCK_SENTENCES = 10_000, 6000
PARTS = ["the heart size", "the mediastinum", "the hilar contour", "the pulmonary vasculature", "the trachea"]
DENIED = ["pleural effusion", "pneumothorax", "focal consolidation", "pulmonary edema", "fracture", "free air"]
JOINS = ["of the", "in the", "with", "and", "is seen at the", "which is"]
FINDINGS = [wordings.partition(";")[0] for wordings in WORDINGS.values()]


def invented_reports(count: int, seed: int = 0) -> Iterator[str]:
    random = np.random.default_rng(seed)
    words = ["".join(each) for each in random.choice(SYLLABLES, (WORDS, 4))]
    word, stock_number = _zipf(random, WORDS), _zipf(random, STOCK_SENTENCES)

    def any_of(options: list[str]) -> str:
        return options[int(random.random() * len(options))]

    def normal() -> str:
        if random.random() < 0.1:
            return f"{any_of(PARTS)} {any_of(['is', 'appears'])} {any_of(['normal', 'unremarkable'])}"
        thing = " ".join(words[next(word)] for _ in range(random.integers(1, 4)))
        return any_of([f"no {thing} is seen", f"there is no {thing} or {any_of(DENIED)}", f"no evidence of {thing}"])

    def free() -> str:
        parts = (f"{any_of(JOINS)} {words[next(word)]} {words[next(word)]}" for _ in range(random.integers(1, 4)))
        return " ".join([any_of(FINDINGS) if random.random() < 0.5 else words[next(word)], *parts])

    stock = [normal() for _ in range(STOCK_SENTENCES)]
    for _ in range(count):
        sentences = [stock[next(stock_number)] if random.random() < 0.5 else free() for _ in range(_sentences(random))]
        yield " ".join(f"{each.capitalize()}." for each in sentences)


def _sentences(random: np.random.Generator) -> int:
    return int(np.clip(random.lognormal(2.1, 0.35), 2, 30))


def _zipf(random: np.random.Generator, kinds: int) -> Iterator[int]:
    shares = 1 / np.arange(1, kinds + 1)
    while True:
        yield from random.choice(kinds, 100_000, p=shares / shares.sum()).tolist()
