"""DICOM's pixel pipeline (PS3.3, C.11): stored values, the modality transform, the VOI transform, and polarity."""

from collections.abc import Callable, MutableSequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.greys import Levels, luminance, mapped, stretched

Transform = Callable[[Levels], Levels]

FEWEST_GREYS = 8


def as_displayed(file: Any) -> NDArray[np.uint8]:
    """Of a pydicom data set with one frame. Bone is bright, and padding is black."""
    from pydicom.pixels import apply_color_lut

    _complete(file)
    stored = file.pixel_array
    if file.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, file)
    if stored.ndim == 3:
        grey = luminance(stored)
        return mapped(grey, lambda values: values / 255) if stored.itemsize == 1 else stretched(grey)
    padding = _padding(file, stored)
    greys = _greys(file, stored, None if padding is None else ~padding)
    if file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE":
        greys = 255 - greys
    return greys if padding is None else greys * ~padding


def number(file: Any, keyword: str) -> float | None:
    """A tag's first value. None if it is missing, empty or no number."""
    try:
        value = file.get(keyword)
        found = float(value[0] if isinstance(value, MutableSequence) else value)
    except (ValueError, TypeError, IndexError):
        return None
    return found if np.isfinite(found) else None


def _complete(file: Any) -> None:
    """Anonymisers empty tags that pydicom needs, and that have an evident value."""
    usual = {"NumberOfFrames": 1, "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
    if "PixelData" in file:
        usual |= {"BitsStored": file.get("BitsAllocated"), "PixelRepresentation": 0}
    for keyword, value in usual.items():
        if not file.get(keyword):
            setattr(file, keyword, value)


def _greys(file: Any, stored: Levels, shown: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
    slope, intercept = number(file, "RescaleSlope") or 1, number(file, "RescaleIntercept") or 0
    table = _lookup(file, "ModalityLUTSequence", signed=stored.dtype.kind == "i")
    modality = table[0] if table else lambda values: values * slope + intercept
    if voi := _voi(file, signed=stored.dtype.kind == "i" or intercept < 0):
        greys = mapped(stored, lambda values: voi(modality(values)))
        # A window that was left over from before the pixels were changed shows next to nothing.
        if np.ptp(greys if shown is None or not shown.any() else greys[shown]) >= FEWEST_GREYS:
            return greys
    if table:
        return stretched(modality(stored), shown)
    if stored.dtype == np.uint8:
        white = max(2**file.BitsStored - 1, int(stored.max()))
        greys = mapped(stored, lambda values: values / white)
    else:
        greys = stretched(stored, shown)
    return greys if slope > 0 else 255 - greys


def _voi(file: Any, signed: bool) -> Transform | None:
    """The first VOI table, or else the first window."""
    if table := _lookup(file, "VOILUTSequence", signed):
        look_up, most = table
        # The depth that a table declares is often not that of its entries.
        return lambda values: look_up(values) / (2 ** most.bit_length() - 1)
    centre, width = number(file, "WindowCenter"), number(file, "WindowWidth")
    if centre is None or width is None or width <= 0:
        return None
    function = str(file.get("VOILUTFunction")).upper()
    if function == "SIGMOID":
        return lambda values: 1 / (1 + np.exp(-4 * (values - centre) / width))
    if function == "LINEAR_EXACT" or width <= 1:
        return lambda values: (values - centre) / width + 0.5
    return lambda values: (values - (centre - 0.5)) / (width - 1) + 0.5


def _lookup(file: Any, keyword: str, signed: bool) -> tuple[Transform, int] | None:
    """A table and its largest entry. pydicom's own lookup wraps round past entry 255 of an 8-bit table."""
    item = (file.get(keyword) or [{}])[0]
    if not (item.get("LUTData") and item.get("LUTDescriptor")):
        return None
    data, (count, first, _) = item.LUTData, item.LUTDescriptor
    if isinstance(data, bytes):
        packed = len(data) < 2 * (count % 2**16 or 2**16) and len(data) - count in (0, 1)
        data = np.frombuffer(data, "u1" if packed else "<u2" if file.original_encoding[1] else ">u2")
    entries = np.asarray(data, np.int64) % 2**16
    first -= 2**16 * (signed and first >= 2**15)
    return lambda values: entries[(values.round().astype(int) - first).clip(0, len(entries) - 1)], int(entries.max())


def _padding(file: Any, stored: Levels) -> NDArray[np.bool_] | None:
    from pydicom.pixels import pixel_array

    kind = "Float" * (stored.dtype.kind == "f")
    ends = [end for name in ("Value", "RangeLimit") if (end := number(file, f"{kind}PixelPadding{name}")) is not None]
    if not ends:
        return None
    if not kind:
        ends = np.array(ends, np.int64).astype(stored.dtype).tolist()  # Files confuse US with SS.
        if max(map(abs, ends)) >= 2 ** (file.BitsStored - file.PixelRepresentation):
            stored = pixel_array(file, correct_unused_bits=False)
    return (stored >= min(ends)) & (stored <= max(ends))
