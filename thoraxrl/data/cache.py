"""Images decoded once into a memory-mapped array that every process on a machine shares."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from thoraxrl.data.images import decode_image
from thoraxrl.data.studies import Dataset, Study
from thoraxrl.errors import UserError
from thoraxrl.files import cache_folder
from thoraxrl.progress import track

DECODER_VERSION = 1  # Raise it when decode_image gives other pixels.
IMAGES_IN_FLIGHT = 256


class PixelCache:
    """The pixels of some studies. A changed file or size gives a new cache, never stale pixels."""

    def __init__(self, studies: Sequence[Study], size: int) -> None:
        paths = [path for study in studies for path in study.images]
        self._starts = np.cumsum([0, *(len(study.images) for study in studies)])
        self.file = cache_folder("images") / f"{_fingerprint(paths, size)}.npy"
        if not self.file.exists():
            with FileLock(self.file.with_suffix(".lock")):
                if not self.file.exists():
                    _build(self.file, paths, size)
        self._pixels = np.asarray(np.load(self.file, mmap_mode="r"))

    def __getitem__(self, study: int) -> NDArray[np.uint8]:
        """[views, size, size], read-only."""
        return self._pixels[self._starts[study] : self._starts[study + 1]]


def split_pixels(dataset: Dataset, split: str, size: int) -> PixelCache:
    """Each split has a cache of its own, so training never opens a test image."""
    return dataset.derive(("pixels", split, size), lambda: PixelCache(dataset.split(split), size))


def _fingerprint(paths: Sequence[str], size: int) -> str:
    digest = hashlib.blake2b(f"{DECODER_VERSION} {size}".encode(), digest_size=12)
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116  A Path for each of 377,000 files costs seconds.
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None
        digest.update(os.fsencode(f"{path}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()


def _build(file: Path, paths: Sequence[str], size: int) -> None:
    partial = file.with_suffix(".partial")
    partial.unlink(missing_ok=True)
    needed, free = len(paths) * size * size, shutil.disk_usage(file.parent).free
    if needed > free:
        raise UserError(
            f"The image cache needs {needed / 1e9:.1f} GB and {file.parent} has {free / 1e9:.1f} GB free. "
            "Set THORAXRL_CACHE to a folder with more room."
        )
    try:
        # Threads are enough: Pillow releases the GIL while it decodes and resizes.
        with partial.open("wb") as output, ThreadPoolExecutor(os.cpu_count()) as pool:
            header = {"descr": "|u1", "fortran_order": False, "shape": (len(paths), size, size)}
            np.lib.format.write_array_header_1_0(output, header)
            decoded = (
                pixels
                for start in range(0, len(paths), IMAGES_IN_FLIGHT)
                for pixels in pool.map(lambda path: decode_image(path, size), paths[start : start + IMAGES_IN_FLIGHT])
            )
            for pixels in track(decoded, "Decoding images", len(paths)):
                output.write(pixels.data)
            output.flush()
            os.fsync(output.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
