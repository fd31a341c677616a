"""Decoding a radiograph to grey pixels, the same whatever its format."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from thoraxrl.data import dicom
from thoraxrl.data.greys import luminance, stretched
from thoraxrl.data.limits import MAX_PIXELS
from thoraxrl.errors import UserError

FORMATS = ("PNG", "JPEG", "TIFF")
PNG_ENDS = (b"\x89PNG", b"IEND\xaeB`\x82")
JPEG_ENDS = (b"\xff\xd8\xff", b"\xff\xd9")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO = 0
# Pillow keeps the high byte of 16-bit colour. Unpacking the same PNG in this way puts the low one in that channel.
LOW_BYTES = {"RGB;16B": ("RGB;16L", [0, 1, 2]), "RGBA;16B": ("RGBA;16L", [0, 1, 2]), "LA;16B": ("RGBA", [1, 1, 1])}
THUMBNAIL = 64
MOST_HALVINGS, LEAST_OVERSAMPLING = 3, 1.25
COLOURFUL = 3  # in levels of chroma, of 255


class InMemory(str):
    """An array or a Pillow image. It goes by its name wherever a file's path does."""

    picture: Any

    def __new__(cls, name: str, picture: Any) -> Self:
        named = super().__new__(cls, name)
        named.picture = picture
        return named

    def open(self) -> Image.Image:
        """It is read as the same pixels in a file would be."""
        if isinstance(picture := self.picture, Image.Image):
            file = getattr(picture, "filename", "")
            # Until its pixels are loaded it is still its file, which alone holds 16-bit colour and a TIFF's tags.
            if file and getattr(picture, "tile", None) and picture.tell() == 0 and (unread := _open(file)):
                if (unread.size, unread.mode) == (picture.size, picture.mode):
                    return unread
                unread.close()
            return picture.copy()
        pixels = np.asarray(picture)
        if pixels.ndim == 3 and pixels.shape[0] in (1, 3) and pixels.shape[2] > 4:  # PyTorch has the channels first.
            pixels = np.moveaxis(pixels, 0, 2)
        if pixels.shape[2:] not in ((), (1,), (3,), (4,)) or pixels.ndim < 2 or not pixels.size:
            raise ValueError(f"its shape is {pixels.shape}, and one image is [rows, columns], perhaps with channels")
        if pixels.dtype.kind not in "uif" or pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
            raise ValueError(f"it must hold numbers, and at most {MAX_PIXELS:,} pixels")
        if pixels.dtype == np.uint8:
            return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return Image.fromarray(stretched(luminance(pixels) if pixels.ndim == 3 else pixels))


def decode_images(paths: Sequence[str], size: int) -> NDArray[np.uint8]:
    # Threads are enough: the decoders release the GIL.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.stack(list(pool.map(lambda path: decode_image(path, size), paths)))


def decode_image(path: str, size: int) -> NDArray[np.uint8]:
    """The whole radiograph, resized to `size` by `size`."""
    try:
        with _open(path) or Image.fromarray(_unusual_pixels(path)) as image:
            return _resized(image, size)
    except MemoryError:
        raise
    except Exception as error:  # A damaged file fails in whichever way its bytes happen to lead.
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def image_size(path: str) -> tuple[int, int] | None:
    """The width and the height, from the header. None if it cannot be read."""
    try:
        if (image := _open(path)) is None:
            return dicom.read_size(path)
        with image:
            return image.size
    except Exception:  # Decoding it will say why.
        return None


def thumbnails(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    small = (Image.fromarray(each).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BICUBIC) for each in pixels)
    return np.stack(list(map(np.asarray, small)))


def is_colourful(path: str) -> bool:
    """Whether much of a readable picture has colours that its brightness does not explain. A tinted film has none."""
    if (image := _open(path)) is None:
        return False
    with image:
        if Image.getmodebase(image.mode) == "L":
            return False
        image.draft("RGB", (THUMBNAIL, THUMBNAIL))
        small = image.convert("RGB").resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX).convert("YCbCr")
    grey, chroma = np.split(np.asarray(small, np.float64).reshape(-1, 3), [1], axis=1)
    tints = np.vander(grey[:, 0] / 255, 4)
    unexplained = chroma - tints @ np.linalg.lstsq(tints, chroma)[0]
    return bool(np.median(np.hypot(*unexplained.T)) > COLOURFUL)


def quick_fault(path: str) -> str | None:
    """Why a file cannot be read, judged by its two ends or its header. Only a suspect is decoded."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            start = file.read(8)
            file.seek(-len(start), os.SEEK_END)
            end = file.read()
        if any(start.startswith(first) and end.endswith(last) for first, last in (PNG_ENDS, JPEG_ENDS)):
            return None
        if not start.startswith((PNG_ENDS[0], JPEG_ENDS[0])) and dicom.looks_whole(path):
            return None
        decode_image(path, 16)
    except OSError as error:
        return f"{path} cannot be read: {error.strerror}."
    except UserError as error:
        return str(error)
    return None


def _open(path: str) -> Image.Image | None:
    """None for what Pillow cannot read in full. Some DICOM files start with a TIFF header, which skips the window."""
    if isinstance(path, InMemory):
        return path.open()
    if dicom.has_preamble(path):
        return None
    try:
        image = Image.open(path, formats=FORMATS)
    except UnidentifiedImageError:
        return None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
    if image.format == "TIFF" and _is_beyond_pillow(image):
        image.close()
        return None
    return image


def _is_beyond_pillow(tiff: Image.Image) -> bool:
    """Deep colour, signed bytes, or a thumbnail before the picture."""
    tags = tiff.getexif()
    bits, kind = (np.max(tags.get(tag, 1)) for tag in (ExifTags.Base.BitsPerSample, ExifTags.Base.SampleFormat))
    return bool(tags.get(ExifTags.Base.NewSubfileType, 0) & 1) or (not _is_deep_grey(tiff) and (bits > 8 or kind > 1))


def _unusual_pixels(path: str) -> NDArray[np.uint8]:
    """DICOM, or a TIFF that Pillow cannot read."""
    with open(path, "rb") as file:  # noqa: PTH123
        if file.read(4) not in TIFF_STARTS or dicom.has_preamble(path):
            return dicom.read_pixels(path)
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = min((each.aspage() for each in tiff.pages), key=lambda each: each.is_reduced)
        if page.size > 4 * MAX_PIXELS or page.imagewidth * page.imagelength > MAX_PIXELS:
            raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
        pixels = page.asarray()
        grey = luminance(np.moveaxis(pixels, page.axes.index("S"), 2)) if "S" in page.axes else pixels
        greys = grey.round().astype(np.uint8) if pixels.dtype == np.uint8 else stretched(grey)
        return 255 - greys if page.photometric == WHITE_IS_ZERO else greys


def _resized(image: Image.Image, size: int) -> NDArray[np.uint8]:
    """A JPEG decodes much faster at a half, a quarter or an eighth. Other formats are reduced alike, to match."""
    factor = 2 ** min(MOST_HALVINGS, int(math.log2(max(1, min(image.size) / size / LEAST_OVERSAMPLING))))
    full_width, full_height = image.size
    image.draft("L", (full_width // factor, full_height // factor))
    grey = _to_eight_bits(image).reduce(factor if image.width == full_width else 1)
    box = (0, 0, min(grey.width, full_width / factor), min(grey.height, full_height / factor))
    small = grey.resize((size, size), Image.Resampling.BICUBIC, box)
    small.getexif()[ExifTags.Base.Orientation] = image.getexif().get(ExifTags.Base.Orientation, 1)
    return np.array(ImageOps.exif_transpose(small))


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip deep pixels at 255."""
    if isinstance(image, PngImageFile) and image.tile and image.tile[0].args in LOW_BYTES:
        unpacking, channels = LOW_BYTES[str(image.tile[0].args)]
        with PngImageFile(image.filename) as low:
            low.tile = [low.tile[0]._replace(args=unpacking)]
            pixels = np.asarray(image, np.uint16)[..., :3] << 8 | np.asarray(low)[..., channels]
        return Image.fromarray(stretched(luminance(pixels)))
    if not _is_deep_grey(image):
        return image.convert("L")
    tags, pixels = image.getexif(), np.asarray(image)
    unsigned = image.format == "TIFF" and image.mode == "I" and tags.get(ExifTags.Base.SampleFormat, 1) == 1
    greys = stretched(pixels.view(np.uint32) if unsigned else pixels)
    return Image.fromarray(255 - greys if tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO else greys)
