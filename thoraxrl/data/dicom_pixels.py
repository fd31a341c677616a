"""DICOM's pixel pipeline (PS3.3, C.11): stored values, the modality transform, the VOI transform, and polarity."""

from collections.abc import Callable, MutableSequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.greys import Levels, luminance, mapped, sampled, stretched

Transform = Callable[[Levels], Levels]

FEWEST_GREYS, LEAST_UNCLIPPED = 32, 0.1


def as_displayed(file: Any) -> NDArray[np.uint8]:
    """Of a pydicom data set with one frame. Bone is bright, and padding is black."""
    from pydicom.pixels import apply_color_lut

    _complete(file)
    stored = _stored(file)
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
    except ValueError, TypeError, IndexError:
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


def _stored(file: Any) -> Levels:
    """Where the pixels and their header disagree on the bits of a pixel, the pixels are right."""
    from pydicom.encaps import generate_frames
    from pydicom.pixels import pixel_array
    from pydicom.pixels.utils import get_j2k_parameters
    from pydicom.uid import JPEG2000TransferSyntaxes, JPEGBaseline8Bit

    if (syntax := file.file_meta.TransferSyntaxUID) == JPEGBaseline8Bit:
        file.BitsAllocated = file.BitsStored = 8
    elif syntax in JPEG2000TransferSyntaxes:
        stream = get_j2k_parameters(next(generate_frames(file.PixelData, number_of_frames=1)))
        if (bits := stream.get("precision", 0)) > file.BitsAllocated:
            file.BitsAllocated, file.BitsStored = 16, bits
        if stream.get("is_signed", file.PixelRepresentation) != file.PixelRepresentation:
            return _smoother(file.pixel_array, pixel_array(file, pixel_representation=int(stream["is_signed"])))
    elif "PixelData" in file and not syntax.is_compressed and file.BitsStored < file.BitsAllocated:
        whole, unused = (
            pixel_array(file, correct_unused_bits=False),
            int(number(file, "HighBit") or 0) + 1 - file.BitsStored,
        )
        if unused > 0 and not (whole % 2**unused).any():  # Many a wrong HighBit stands over pixels that start at bit 0.
            return whole >> unused
        return _smoother(file.pixel_array, whole)
    return file.pixel_array


def _smoother(*readings: Levels) -> Levels:
    """Values that wrap round, or that keep an overlay's bits, jump between neighbours. The first wins a tie."""
    return min(readings, key=lambda each: np.abs(np.diff(each[:: 1 + len(each) // 128].astype(np.int64), axis=1)).sum())


def _greys(file: Any, stored: Levels, shown: NDArray[np.bool_] | None) -> NDArray[np.uint8]:
    slope, intercept = number(file, "RescaleSlope") or 1, number(file, "RescaleIntercept") or 0
    table = _lookup(file, "ModalityLUTSequence", signed=stored.dtype.kind == "i")
    modality = table[0] if table else lambda values: values * slope + intercept
    if voi := _voi(file, signed=stored.dtype.kind == "i" or intercept < 0):
        greys = mapped(stored, lambda values: voi(modality(values)))
        if _shows_the_picture(greys, shown) and not _is_for_fewer_bits(file, stored):
            return greys
    if table:
        return stretched(modality(stored), shown)
    if stored.dtype == np.uint8:
        white = max(2**file.BitsStored - 1, int(stored.max()))
        greys = mapped(stored, lambda values: values / white)
    else:
        greys = stretched(stored, shown)
    return greys if slope > 0 else 255 - greys


def _shows_the_picture(greys: NDArray[np.uint8], shown: NDArray[np.bool_] | None) -> bool:
    """A window that was left over from before the pixels were changed shows next to nothing."""
    sample = sampled(greys, shown)
    return sample.size > 0 and np.ptp(sample) >= FEWEST_GREYS and np.mean(sample % 255 > 0) >= LEAST_UNCLIPPED


def _is_for_fewer_bits(file: Any, stored: Levels) -> bool:
    """Whether the window ends at the header's depth, and a compressed stream goes well beyond it."""
    top, depth = (
        (number(file, "WindowCenter") or np.inf) + (number(file, "WindowWidth") or 0) / 2,
        file.get("BitsStored"),
    )
    return bool(depth and top <= 2**depth + 1 and stored.max() > 1.5 * 2**depth)


def _voi(file: Any, signed: bool) -> Transform | None:
    """The first VOI table, or else the first window."""
    if table := _lookup(file, "VOILUTSequence", signed):
        look_up, most = table
        # The depth that a table declares is often not that of its entries.
        return lambda values: look_up(values) / (2 ** (most - 1).bit_length() - 1 or 1)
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
