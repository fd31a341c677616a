"""Images decoded once into a memory-mapped array that every process on a machine shares."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from thoraxrl.cache_entries import note_use, require_room
from thoraxrl.data.images import decode_image
from thoraxrl.data.studies import SKIP_ADVICE, Dataset, Need, Study, image_paths
from thoraxrl.errors import UserError, first_few
from thoraxrl.files import cache_folder, write_text
from thoraxrl.progress import progress_bar, say

DECODER_VERSION = 2  # Raise it when decode_image gives other pixels.
IMAGES_IN_FLIGHT = 128


class PixelCache:
    """The pixels of some studies. A changed file or size gives a new cache, never stale pixels."""

    def __init__(self, studies: Sequence[Study], size: int, skip_broken: bool = False) -> None:
        paths = image_paths(studies)
        self.file, self.pixels, broken = cached_pixels(paths, size)
        self.studies = tuple(study for study in studies if broken.keys().isdisjoint(study.images))
        if broken and not (skip_broken and self.studies):
            raise UserError(first_few(list(broken.values()), "\n") + f"\n{SKIP_ADVICE}")
        if broken:
            say(f"Skipping {len(studies) - len(self.studies)} studies: {first_few(list(broken.values()), ' ')}")
        row_of = {path: row for row, path in enumerate(paths)}
        self._rows = np.array([row_of[path] for study in self.studies for path in study.images])
        self._starts = np.cumsum([0, *(len(study.images) for study in self.studies)])

    def __getitem__(self, study: int) -> NDArray[np.uint8]:
        """[views, size, size]."""
        return self.pixels[self._rows[self._starts[study] : self._starts[study + 1]]]


def cached_pixels(paths: Sequence[str], size: int) -> tuple[Path, NDArray[np.uint8], dict[str, str]]:
    """The file, the pixels in it, and why some could not be decoded. A damaged cache is built again."""
    file = cache_folder("images") / f"{_cache_key(paths, size)}.pixels"
    note_use(file, f"{len(paths)} images at {size} px, such as {next(iter(paths), '')}")

    def is_whole() -> bool:
        return file.exists() and file.stat().st_size == len(paths) * size**2 and _broken(file) is not None

    if not is_whole():
        with FileLock(file.with_suffix(".lock")):
            if _broken(file) is None:
                for suffix in (".pixels", ".partial", ".broken"):
                    file.with_suffix(suffix).unlink(missing_ok=True)
            if not is_whole():
                _build(file, paths, size)
    return file, np.asarray(np.memmap(file, np.uint8, "r", shape=(len(paths), size, size))), _broken(file) or {}


def split_pixels(dataset: Dataset, split: str, needing: Need, size: int) -> PixelCache:
    """Each split has a cache of its own, so training never decodes a test image."""
    key = "pixels", split, needing, size
    return dataset.derive(key, lambda: PixelCache(dataset.split(split, needing), size, dataset.skip_problems))


def _cache_key(paths: Sequence[str], size: int) -> str:
    digest = hashlib.blake2b(f"{DECODER_VERSION} {size}".encode(), digest_size=12)
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116  A Path for each of 377,000 files costs seconds.
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None
        # The change time also moves when a file's permissions are mended, or its old time is put back.
        digest.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0"))
    return digest.hexdigest()


def _broken(file: Path) -> dict[str, str] | None:
    """Why each image that could not be decoded could not; its row is black. None if that list is damaged."""
    listed = file.with_suffix(".broken")
    try:
        return json.loads(listed.read_bytes()) if listed.exists() else {}
    except ValueError:
        return None


def _build(file: Path, paths: Sequence[str], size: int) -> None:
    """Images are appended in order, so a build that was killed goes on from its last whole one."""
    partial, broken = file.with_suffix(".partial"), _broken(file) or {}
    partial.touch()
    done = partial.stat().st_size // size**2
    require_room(file.parent, (len(paths) - done) * size**2, "The image cache")

    def decoded(path: str) -> bytes | UserError:
        try:
            return decode_image(path, size).tobytes()
        except UserError as error:
            return error

    os.truncate(partial, done * size**2)
    with (
        partial.open("ab") as output,
        ThreadPoolExecutor(os.cpu_count()) as pool,
        progress_bar("Decoding images", len(paths), done) as advance,
    ):
        for start in range(done, len(paths), IMAGES_IN_FLIGHT):
            chunk = paths[start : start + IMAGES_IN_FLIGHT]
            for path, pixels in zip(chunk, pool.map(decoded, chunk), strict=True):
                if isinstance(pixels, UserError):
                    broken[path] = str(pixels)
                    write_text(file.with_suffix(".broken"), json.dumps(broken))
                output.write(pixels if isinstance(pixels, bytes) else bytes(size**2))
                advance()
        output.flush()
        os.fsync(output.fileno())
    partial.replace(file)
