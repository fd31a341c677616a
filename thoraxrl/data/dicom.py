"""DICOM: pixels as a viewer would show them, and the few header fields that join a file to its report."""

import math
import os
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.limits import MAX_PIXELS

LUMINANCE = np.array([0.299, 0.587, 0.114])
LARGE_VALUE_BYTES = 4096
# pydicom quotes the values that it finds irregular, and those may identify the patient.
warnings.filterwarnings("ignore", module=r"pydicom\.")


class Header(NamedTuple):
    study_uid: str
    study_id: str
    accession: str
    patient: str
    view: str
    sex: str
    age: str


def has_preamble(path: str) -> bool:
    with open(path, "rb") as file:  # noqa: PTH123
        return file.read(132)[128:] == b"DICM"


def read_header(path: str) -> Header | None:
    """None for a file that is no DICOM image."""
    if (file := _open(path)) is None:
        return None
    names = ("StudyInstanceUID", "StudyID", "AccessionNumber", "PatientID", "ViewPosition", "PatientSex", "PatientAge")
    try:
        return Header(*(str(file.get(name) or "").strip() for name in names))
    except Exception:  # A value is parsed only now.
        return None


def looks_whole(path: str) -> bool:
    if (
        (file := _open(path)) is None
        or file.Rows * file.Columns > MAX_PIXELS
        or int(file.get("NumberOfFrames") or 1) > 1
    ):
        return False
    pixels = file.get_item("PixelData", keep_deferred=True)
    compressed = pixels.length == 0xFFFFFFFF  # Its end was found when the header was read.
    return compressed or pixels.value_tell + pixels.length <= os.path.getsize(path)  # noqa: PTH202


def read_pixels(path: str) -> NDArray[np.uint8]:
    """Bits stored, then the modality table, then the window, and last the inversion of MONOCHROME1."""
    if (file := _open(path)) is None:
        raise ValueError("it is not a whole PNG, JPEG, TIFF or DICOM image")
    if file.Rows * file.Columns > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    if int(file.get("NumberOfFrames") or 1) > 1:
        raise ValueError("it has several frames, and a radiograph has one")
    try:
        stored = file.pixel_array
        if file.PhotometricInterpretation == "PALETTE COLOR":
            raise ValueError("it is a palette image, and not a radiograph")
        if stored.ndim == 3:
            return (stored @ LUMINANCE * (255 / (2**file.BitsStored - 1))).round().astype(np.uint8)
        lowest, table = _grey_table(file, stored)
    except (RuntimeError, AttributeError, NotImplementedError, TypeError, IndexError) as error:
        raise ValueError(f"its pixels cannot be decoded ({' '.join(str(error).split())[:200]})") from None
    table = 255 - table if file.PhotometricInterpretation == "MONOCHROME1" else table
    return table[stored.astype(np.int32) - lowest if lowest else stored]


def white_level(pixels: np.ndarray) -> int:
    """The largest value of the fewest bits that hold these pixels."""
    return 2 ** max(1, math.ceil(pixels.max()).bit_length()) - 1


def _grey_table(file: Any, stored: np.ndarray) -> tuple[int, NDArray[np.uint8]]:
    """The lowest value that can be stored, and the grey of each value from there up."""
    from pydicom.pixels import apply_modality_lut, apply_voi_lut

    if file.BitsStored > 16:
        raise ValueError("it stores more than 16 bits a pixel")
    lowest = -(2 ** (file.BitsStored - 1)) if file.PixelRepresentation else 0
    values = np.arange(lowest, lowest + 2**file.BitsStored)
    levels = apply_modality_lut(values, file)
    if file.get("VOILUTSequence"):
        levels, black = apply_voi_lut(levels.round().astype(np.int64), file), 0
        white = 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1
    elif file.get("WindowWidth") and file.get("WindowCenter") is not None:
        with np.errstate(over="ignore"):
            levels, (black, white) = (apply_voi_lut(each, file) for each in (levels, np.array([-1e12, 1e12])))
    else:
        # "16 bits stored" often only describes the container, as it does in a PNG.
        used = (
            levels[(values >= 0) & (values <= white_level(stored))]
            if file.BitsStored == 16 and stored.min() >= 0
            else levels
        )
        black, white = used.min(), used.max()
    grey = (levels.astype(np.float64) - black) * 255 / (float(white) - float(black) or 1)
    return lowest, grey.round().clip(0, 255).astype(np.uint8)


def _open(path: str) -> Any:
    """The header, with the pixels left on disk until they are asked for."""
    import pydicom  # It takes a third of a second, and most data has no DICOM.
    from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

    with open(path, "rb") as raw:  # noqa: PTH123
        # With no preamble a file starts with its first tag. Anything else would be parsed as huge elements.
        if not (raw.read(2) in (b"\x02\x00", b"\x08\x00") or has_preamble(path)):
            return None
    try:
        file = pydicom.dcmread(path, force=True, defer_size=LARGE_VALUE_BYTES)
        if not ("PixelData" in file and file.get("Rows") and file.get("Columns")):
            return None
    except Exception:  # A damaged file fails in whichever way its bytes happen to lead.
        return None
    if "TransferSyntaxUID" not in file.file_meta:
        file.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if file.original_encoding[0] else ExplicitVRLittleEndian
        )
    return file
