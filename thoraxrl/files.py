"""Reading users' text files, and writing ours so that a crash never leaves half of one."""

import codecs
import gzip
import hashlib
import io
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from platformdirs import user_cache_path

from thoraxrl.errors import UserError

PathLike = str | os.PathLike[str]

# What editors and spreadsheets save. Only the first group can give bytes beyond ASCII that all stand alone.
LATIN_ENCODINGS = ["cp1250", "cp1252", "cp1254", "cp1257", "mac-roman"]
OTHER_ENCODINGS = "utf-8 utf-8-sig utf-16 cp1251 cp1253 cp1255 cp1256 cp874 cp932 cp949 gb18030 big5hkscs"
SAMPLED_LINES = 2000
USUAL_ENCODING, USUAL_WEIGHT, CLOSE_SECOND = "Windows-1252", 2, 0.75
LEAST_CONFIDENCE = 0.055  # A word or two of Chinese, below this, may as well be Korean.
MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_TEXT_BYTES:
        raise UserError(f"{path} holds more than {MAX_TEXT_BYTES // 2**20} MiB of text.")
    try:
        text = content.decode("ascii" if content.isascii() else _encoding(path, content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: the text's encoding changes here. Save it as UTF-8.") from None
    if "\0" in text and text.count("\0") > 1 + len(text) // 1000:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    return text


def _encoding(path: Path, content: bytes) -> str:
    import chardet

    # Only text beyond ASCII tells them apart, and in a table it would drown among paths and numbers.
    lines = islice((line for line in io.BytesIO(content) if not line.isascii()), SAMPLED_LINES)
    sample = b" ".join({cell: None for line in lines for cell in re.split(rb'[\r\n,;\t"]', line) if not cell.isascii()})
    is_latin = not re.search(rb"[\x80-\xff]{2}", sample)
    possible = LATIN_ENCODINGS + OTHER_ENCODINGS.split() * (not is_latin)
    readings: dict[str, tuple[float, str]] = {}
    # Its statistics are of lower-case text.
    for guess in chardet.detect_all(
        sample.lower() if is_latin else sample, ignore_threshold=True, include_encodings=possible
    ):
        if name := guess["encoding"]:
            is_usual = name == USUAL_ENCODING and guess["language"] != "is"  # Turkish, misread, looks Icelandic.
            text, weight = sample.decode(name, "replace"), guess["confidence"] * (USUAL_WEIGHT if is_usual else 1)
            readings[text] = max(readings.get(text, (0, "")), (weight, name))
    if not (ranked := sorted(readings.values(), reverse=True)):
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    (weight, best), *rivals = ranked
    is_a_guess = weight < LEAST_CONFIDENCE and codecs.lookup(best).name not in LATIN_ENCODINGS
    if rivals and (is_a_guess or rivals[0][0] >= CLOSE_SECOND * weight):
        raise UserError(f"{path}: its encoding cannot be told, and may be {best} or {rivals[0][1]}. Save it as UTF-8.")
    return best


def cache_folder(name: str) -> Path:
    """A folder of the cache. It holds patients' pixels, so only its owner may enter."""
    folder = Path(os.environ.get("THORAXRL_CACHE") or user_cache_path("thoraxrl")).resolve() / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yields a temporary path for a file or folder, which takes the name `path` on success."""
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        if partial.is_dir():
            shutil.rmtree(partial)
        partial.unlink(missing_ok=True)


def checksum(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with atomically(path) as partial:
        partial.write_text(text, encoding="utf-8")
        flush_to_disk(partial)
