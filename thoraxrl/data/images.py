"""Finding image files and decoding them to grey pixels."""

import os
import posixpath
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from thoraxrl.errors import UserError, first_few

SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")
FORMATS = ("PNG", "JPEG", "TIFF")
MAX_PIXELS = 80_000_000


def decode_image(path: str, size: int) -> NDArray[np.uint8]:
    """The whole radiograph, resized to `size` by `size`."""
    try:
        with Image.open(path, formats=FORMATS) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            grey = _to_eight_bits(ImageOps.exif_transpose(file))
            return np.array(grey.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3))
    except UnidentifiedImageError:
        raise UserError(f"{path} cannot be read: it is not a PNG, JPEG or TIFF image.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None


def _to_eight_bits(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image.convert("L")
    # Pillow would clip deep pixels at 255. Detectors fill 10 to 16 of the bits, and files do not say which.
    pixels = np.asarray(image, dtype=np.float32).clip(min=0)
    white = 2 ** max(1, int(pixels.max()).bit_length()) - 1
    return Image.fromarray((pixels * (255 / white)).round().astype(np.uint8))


class ImageFinder:
    """Finds the files that a table names, in any sub-folder and with any image extension."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        visited = set()
        for folder, children, names in os.walk(root, followlinks=True):
            if (real := os.path.realpath(folder)) in visited:
                children.clear()
                continue
            visited.add(real)
            children.sort()
            parent = _without_case(Path(folder).name)
            for name in sorted(names):
                if name.lower().endswith(SUFFIXES):
                    stem, path = _without_suffix(_without_case(name)), f"{folder}{os.sep}{name}"
                    self._by_tail[stem].append(path)
                    # IU X-ray calls every file 0 or 1, so the name alone would make each search linear.
                    self._by_tail[f"{parent}/{stem}"].append(path)

    def find(self, name: str) -> str:
        """The one file whose path ends in `name`; a LookupError says why there is none."""
        if Path(name).is_absolute() and Path(name).is_file():
            return name
        wanted = posixpath.normpath(_without_case(name))
        stem = _without_suffix(wanted)
        paths = self._by_tail.get("/".join(stem.split("/")[-2:]), [])
        matches = [path for path in paths if _without_case(path).endswith(f"/{wanted}")] or [
            path for path in paths if _without_suffix(_without_case(path)).endswith(f"/{stem}")
        ]
        if not matches:
            raise LookupError(f"image '{name}' is not under {self._root}")
        if len(matches) > 1:
            raise LookupError(f"image '{name}' could be any of {first_few(matches)}")
        return matches[0]


def _without_case(path: str) -> str:
    return path.strip().replace("\\", "/").lower()


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.endswith(SUFFIXES) else path
