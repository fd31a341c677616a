"""DICOM files: which are images, and the few header fields that join one to its report."""

import os
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.dicom_pixels import as_displayed, number
from thoraxrl.data.limits import MAX_PIXELS

NO_IMAGES = "DICOM files that are no images, such as dose reports"
LARGE_VALUE_BYTES, SMALL_FILE_BYTES = 4096, 2**16
NOT_ACQUIRED = ("DOC", "SEG", "RTDOSE", "SR", "PR", "KO")  # modalities
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
# Some scanners save their dose report as a screenshot.
DOSE_SHEET = re.compile(r"dose[ _]?(?:report|info|summary|record|sheet)|(?:exam|patient) protocol", re.IGNORECASE)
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
    is_image: bool


def has_preamble(path: str) -> bool:
    with open(path, "rb") as file:  # noqa: PTH123
        return file.read(132)[128:] == b"DICM"


def is_meant_as_dicom(path: str) -> bool:
    return path.lower().endswith((".dcm", ".dicom")) or has_preamble(path)


def read_header(path: str) -> Header | None:
    """None for a file that is not DICOM, or is damaged."""
    if (file := _open(path)) is None:
        return None
    names = ("StudyInstanceUID", "StudyID", "AccessionNumber", "PatientID", "ViewPosition", "PatientSex", "PatientAge")
    try:
        uid, id, accession, patient, view, sex, age = (str(file.get(name) or "").strip() for name in names)
        return Header(uid, id, accession, patient, view, sex, age, _is_image(file))
    except Exception:  # A value is parsed only now.
        return None


def is_other_object(path: str) -> bool:
    """Radiographs are large, so few headers have to be read."""
    try:
        header = read_header(path) if os.path.getsize(path) < SMALL_FILE_BYTES else None  # noqa: PTH202
    except OSError:
        return False
    return header is not None and not header.is_image


def read_size(path: str) -> tuple[int, int]:
    """The width and the height."""
    file = _open_image(path)
    return file.Columns, file.Rows


def looks_whole(path: str) -> bool:
    try:
        pixels = _open_image(path).get_item("PixelData", keep_deferred=True)
        compressed = pixels.length == 0xFFFFFFFF  # Its end was found when the header was read.
        return compressed or pixels.value_tell + pixels.length <= os.path.getsize(path)  # noqa: PTH202
    except Exception:  # Decoding it will say why.
        return False


def read_pixels(path: str) -> NDArray[np.uint8]:
    file = _open_image(path)
    try:
        return as_displayed(file)
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"its pixels cannot be decoded ({' '.join(str(error).split())[:200]})") from None


def _open_image(path: str) -> Any:
    if (file := _open(path)) is None:
        raise ValueError("it is not a whole PNG, JPEG, TIFF or DICOM image")
    if not _is_image(file):
        raise ValueError("it is a DICOM object that is no image, such as a dose report")
    if file.Rows * file.Columns > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    if (number(file, "NumberOfFrames") or 1) > 1:
        raise ValueError("it has several frames, and a radiograph has one")
    return file


def _has_pixels(file: Any) -> bool:
    return any(keyword in file for keyword in PIXEL_KEYWORDS) and bool(file.get("Rows") and file.get("Columns"))


def _is_image(file: Any) -> bool:
    is_sheet = DOSE_SHEET.search(f"{file.get('SeriesDescription')} {file.get('ImageType')}")
    return _has_pixels(file) and not is_sheet and file.get("Modality") not in NOT_ACQUIRED


def _open(path: str) -> Any:
    """The header, with the pixels left on disk until they are asked for. None for an image that lacks them."""
    with open(path, "rb") as raw:  # noqa: PTH123
        # With no preamble a file starts with its first tag. Anything else would be parsed as huge elements.
        if not (raw.read(2) in (b"\x02\x00", b"\x08\x00") or has_preamble(path)):
            return None
    import pydicom  # It takes a third of a second, and most data has no DICOM.
    from pydicom.uid import ExplicitVRLittleEndian, ImplicitVRLittleEndian

    try:
        file = pydicom.dcmread(path, force=True, defer_size=LARGE_VALUE_BYTES)
        if not _has_pixels(file):
            kind = file.file_meta.get("MediaStorageSOPClassUID") or file.SOPClassUID
            # A file that was cut inside that UID has one that is unknown, and nothing after it.
            is_known = kind.name != kind or "Modality" in file
            return file if is_known and "Image Storage" not in kind.name and "Rows" not in file else None
    except Exception:  # A damaged file fails in whichever way its bytes happen to lead.
        return None
    if not file.file_meta.get("TransferSyntaxUID"):
        file.file_meta.TransferSyntaxUID = (
            ImplicitVRLittleEndian if file.original_encoding[0] else ExplicitVRLittleEndian
        )
    return file
