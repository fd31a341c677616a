"""Deep pixels as 8-bit greys, where nothing in the file says how to show them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
SAMPLED_PIXELS = 2**18
# A hot pixel, a border or burnt-in text has a few of the outermost levels, and a gap between it and the anatomy.
OUTER_LEVELS, GAP = 0.05, 0.1
FAR, SMALL_GAP = 5, 0.015
FEWEST_LEVELS, NEARLY_ALL = 16, 0.93

Levels = np.ndarray


def stretched(pixels: Levels, shown: NDArray[np.bool_] | None = None) -> NDArray[np.uint8]:
    """Black is the least and white the most of the anatomy, so that scale and offset make no difference."""
    sample = sampled(pixels, shown)
    levels, counts = np.unique(sample[np.isfinite(sample)], return_counts=True)
    levels = _without_outliers(levels.astype(np.float64), counts)
    if len(levels) < 2:
        return np.zeros(pixels.shape, np.uint8)
    black, white = _eight_bit_range(levels) or _filled_range(levels, pixels.dtype) or (levels[0], levels[-1])
    margin = GAP * (white - black)
    greys = mapped(pixels, lambda values: (values - black) / (white - black))
    return _filled(greys, ~((pixels >= black - margin) & (pixels <= white + margin)))


def sampled(pixels: Levels, shown: NDArray[np.bool_] | None) -> Levels:
    step = 1 + int((pixels.size / SAMPLED_PIXELS) ** 0.5)
    return pixels[::step, ::step] if shown is None else pixels[::step, ::step][shown[::step, ::step]]


def mapped(pixels: Levels, brightness: Callable[[Levels], Levels]) -> NDArray[np.uint8]:
    """`brightness` is 0 for black and 1 for white. It is worked out once for each level, where there are few."""

    def greys(values: Levels) -> NDArray[np.uint8]:
        with np.errstate(all="ignore"):
            return np.nan_to_num(255 * brightness(values.astype(np.float64)).clip(0, 1)).round().astype(np.uint8)

    if pixels.dtype.kind == "f" or (most := int(pixels.max())) - (least := int(pixels.min())) >= 2**16:
        return greys(pixels)
    return greys(np.arange(least, most + 1))[np.subtract(pixels, least, dtype=np.intp)]


def luminance(pixels: Levels) -> Levels:
    """Of [rows, columns, channels]. Alpha is dropped, and a grey picture keeps its levels exactly."""
    if pixels.shape[2] < 3 or (pixels[..., 1:3] == pixels[..., :1]).all():
        return pixels[..., 0]
    return pixels[..., :3] @ LUMINANCE


def _filled(greys: NDArray[np.uint8], outliers: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """A hot or dead pixel that stands alone in its row takes the mean of its two neighbours."""
    if outliers.any():
        rows, left = np.nonzero(outliers[:, 1:-1] & ~outliers[:, :-2] & ~outliers[:, 2:])
        greys[rows, left + 1] = (greys[rows, left].astype(int) + greys[rows, left + 2]) // 2
    return greys


def _without_outliers(levels: Levels, counts: np.ndarray) -> Levels:
    if not (outer := int(OUTER_LEVELS * len(levels))):
        return levels
    first, last, gap = outer, len(levels) - 1 - outer, GAP * (levels[-1 - outer] - levels[outer])
    # The soft edges of text or of a border have many levels and few pixels, and stretch far beyond the anatomy.
    shares = np.cumsum(counts[1:-1]) / counts[1:-1].sum()
    low, high = np.searchsorted(shares, [OUTER_LEVELS, 1 - OUTER_LEVELS]) + 1
    if len(levels) > 256 and high > low and np.ptp(levels) > FAR * (levels[high] - levels[low]):
        first, last = low, high
        gap = max(SMALL_GAP * (levels[high] - levels[low]), 2 * np.median(np.diff(levels[low : high + 1])))
    gaps = np.flatnonzero(np.diff(levels) > gap) + 1
    return levels[max(gaps[gaps <= first], default=0) : min(gaps[gaps > last], default=len(levels))]


def _filled_range(levels: Levels, kind: np.dtype) -> tuple[float, float] | None:
    """A detector's whole range, where the picture all but fills it. A crop or a border then changes no grey."""
    for top in [1] if kind.kind == "f" else [2**bits - 1 for bits in (10, 12, 14, 16)]:
        black = -(top + 1) // 2 if levels[0] < 0 and top > 1 else 0
        if black <= levels[0] and levels[-1] <= black + top and np.ptp(levels) >= NEARLY_ALL * top:
            return black, black + top
    return None


def _eight_bit_range(levels: Levels) -> tuple[float, float] | None:
    """Black and white of an 8-bit picture that was only saved in more bits, so that it comes back as it was."""
    if not FEWEST_LEVELS <= len(levels) <= 256:
        return None
    depths = [(top, 2 ** (bits - 1)) for bits in range(16, 9, -1) for top in (2**bits - 1, 2**bits - 2 ** (bits - 8))]
    for span, half in (*depths, (255, 128), (1, 0)):
        black = -half if levels[0] < 0 else 0
        greys = (levels - black) * 255 / span
        on_a_grey = np.abs(greys - greys.round()) < (255 / span if span > 255 else 0.01)
        if on_a_grey.all() and np.diff(greys.round()).all() and greys[0] >= 0 and greys[-1] < 255.5:
            return black, black + span
    return None
