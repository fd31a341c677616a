"""Knowing a radiograph again under another name, or in another format, size or exposure.

A fingerprint is the sign of the mixed second difference at each point of a 32 px thumbnail. That drops the outline,
which all chests share, and keeps where ribs and vessels cross, which moves with every breath.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.cache import cached_pixels
from thoraxrl.data.images import THUMBNAIL, thumbnails
from thoraxrl.files import atomically

Bits = NDArray[np.uint64]

WORDS = 16  # 31 by 31 bits
IMAGES_AT_ONCE = 1024
FEWEST_BITS = 128  # With fewer that are not flat, a picture is too plain to be told from others.
# A copy is this much nearer to its original than to a rival, the next nearest picture. A ratio, unlike a fixed
# distance, also serves for images that are all much alike, such as phantoms.
COPY_RATIO = 0.45
SAME_PICTURE = 0.06  # Known fingerprints that differ in a smaller share of their bits are no rivals.
# A large set may hold one picture in several forms, so a later rival counts. In a small one that would be too far.
LARGE_SET, RIVAL_IN_LARGE_SET = 100, 3
GLANCE_WORDS, GLANCE_SHARE = 2, 0.36


def fingerprints(pixels: NDArray[np.uint8]) -> Bits:
    """[images, 2, WORDS]: the signs, and which of them are not ties."""
    small = thumbnails(pixels).reshape(-1, THUMBNAIL // 2, 2, THUMBNAIL // 2, 2).sum((2, 4), dtype=np.int16)
    mixed = np.diff(np.diff(small, axis=1), axis=2).reshape(len(small), -1)
    # Dealt out, so that the first words sample the whole picture.
    dealt = np.pad(mixed, ((0, 0), (0, 64 * WORDS - mixed.shape[1]))).reshape(-1, 64, WORDS).transpose(0, 2, 1)
    return np.ascontiguousarray(np.packbits(np.stack([dealt > 0, dealt != 0], axis=1), axis=-1)).view("<u8")[..., 0]


def cached_fingerprints(paths: Sequence[str], size: int) -> Bits:
    """Taken from the pixels that a network of this `size` reads anyway, and kept beside them."""
    if not paths:
        return np.zeros((0, 2, WORDS), np.uint64)
    pixel_file, pixels, _ = cached_pixels(paths, max(size, THUMBNAIL))
    file = pixel_file.with_suffix(".fingerprints")
    if not file.exists() or file.stat().st_size != len(paths) * 2 * WORDS * 8:
        with atomically(file) as partial, partial.open("wb") as output:
            for start in range(0, len(paths), IMAGES_AT_ONCE):
                output.write(fingerprints(pixels[start : start + IMAGES_AT_ONCE]).tobytes())
    return np.fromfile(file, "<u8").reshape(-1, 2, WORDS)


def distinct(signs: Bits) -> Bits:
    return np.unique(np.ascontiguousarray(signs).view(f"V{8 * WORDS}")).view("<u8").reshape(-1, WORDS)


def find_copies(images: Bits, known: Bits) -> NDArray[np.bool_]:
    """Which of the fingerprints `images` are of a picture among the signs `known` [images, WORDS]."""
    by_word = np.ascontiguousarray(distinct(known).T)
    return np.array([len(known) > 0 and _is_copy(signs, firm, by_word) for signs, firm in images], bool)


def _is_copy(signs: Bits, firm: Bits, by_word: Bits) -> bool:
    counts = np.bitwise_count(firm)
    if (bits := int(counts.sum())) < FEWEST_BITS:
        return False
    # Nearly every pair is settled by a glance at the first words.
    suspects = by_word[:, _differing(signs, firm, by_word[:GLANCE_WORDS]) <= GLANCE_SHARE * counts[:GLANCE_WORDS].sum()]
    distances, by_chance = _differing(signs, firm, suspects), bits / 2
    if (nearest := distances.min(initial=bits)) >= COPY_RATIO * by_chance:
        return False
    original = suspects[:, distances.argmin()]
    rivals = _differing(signs, firm, by_word)[_differing(original, firm, by_word) > SAME_PICTURE * bits]
    rank = RIVAL_IN_LARGE_SET if len(rivals) >= LARGE_SET else 1
    return not len(rivals) or nearest < COPY_RATIO * np.partition(rivals, rank - 1)[rank - 1]


def _differing(signs: Bits, firm: Bits, by_word: Bits) -> NDArray[np.int16]:
    """In how many of the `firm` bits each known fingerprint differs."""
    total = np.zeros(by_word.shape[1], np.int16)
    for word, known in enumerate(by_word):
        total += np.bitwise_count((known ^ signs[word]) & firm[word])
    return total
