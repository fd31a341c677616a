"""NLTK's WordNet reader over Debian's wordnet-base, so that nothing is downloaded."""

import shutil
import warnings
from pathlib import Path

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader

WORDNET = Path("/usr/share/wordnet")


class _Reader(WordNetCorpusReader):
    def map_wn(self, version="wordnet"):
        return None  # It would look for NLTK's own download.


def open_wordnet(scratch):
    folder = shutil.copytree(WORDNET, scratch / "wordnet")
    (folder / "lexnames").write_text("".join(f"{number} file{number} 0\n" for number in range(45)))
    nltk.data.path.append(str(scratch))
    with warnings.catch_warnings(action="ignore"):
        return _Reader(str(folder), None)
