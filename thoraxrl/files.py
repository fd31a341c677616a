"""Reading users' text files, and writing ours so that a crash never leaves half of one."""

import gzip
import hashlib
import math
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from charset_normalizer import from_bytes
from platformdirs import user_cache_path

from thoraxrl.errors import UserError

PathLike = str | os.PathLike[str]

# What editors and spreadsheets save. The first that fits is taken: a guess from the text misreads short files.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]
MAX_TEXT_BYTES = 2**30


def read_text(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(content) > MAX_TEXT_BYTES:
        raise UserError(f"{path} holds more than {MAX_TEXT_BYTES // 2**20} MiB of text.")
    readings = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    if (text := min(readings, key=lambda reading: ENCODINGS.index(reading.encoding), default=None)) is None:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    return str(text)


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
