"""Derive thoraxrl/metrics/synonyms.txt.xz from the WordNet 3.0 database files.

    apt-get install wordnet-base
    python scripts/make_synonym_table.py /usr/share/wordnet

Each line is a key, a tab and words separated by spaces, and the lines are sorted for binary search.
The key "n dog" lists the one-word synonyms of the noun "dog"; "N geese" lists an irregular form's bases.
"""

import lzma
import re
import sys
from collections import defaultdict
from pathlib import Path

PARTS_OF_SPEECH = {"n": "noun", "v": "verb", "a": "adj", "r": "adv"}
TABLE = Path(__file__).parent.parent / "thoraxrl" / "metrics" / "synonyms.txt.xz"


def entries(wordnet: Path) -> dict[str, set[str]]:
    table: dict[str, set[str]] = defaultdict(set)
    for letter, name in PARTS_OF_SPEECH.items():
        for line in (wordnet / f"data.{name}").read_text().splitlines():
            if line.startswith(" "):  # the licence
                continue
            fields = line.split()
            lemmas = [re.sub(r"\(\w+\)$", "", lemma) for lemma in fields[4 : 4 + 2 * int(fields[3], 16) : 2]]
            # NLTK skips phrases, and compares with lower-cased text, which a capital never matches.
            if synonyms := {lemma for lemma in lemmas if "_" not in lemma and lemma == lemma.lower()}:
                for lemma in lemmas:
                    table[f"{letter} {lemma.lower()}"] |= synonyms
        for line in (wordnet / f"{name}.exc").read_text().splitlines():
            form, *bases = line.split()
            table[f"{letter.upper()} {form}"] = set(bases)
    return table


if __name__ == "__main__":
    lines = sorted(f"{key}\t{' '.join(sorted(words))}" for key, words in entries(Path(sys.argv[1])).items())
    TABLE.write_bytes(lzma.compress("\n".join(lines).encode(), preset=9))
