"""Radiographs with heat maps on them."""

import base64
import io
import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageOps

SIDE = 256
# docs/results.md has the figures.
HEAT_MAP_CAUTION = (
    "A heat map does not locate a finding. On NIH, one fixed point for each label is in the radiologist's box more "
    "often than the map's hottest point."
)
LINE_HEIGHT, LETTER_WIDTH = 12, 5
HEAT_COLOUR, HEAT_OPACITY = np.array([255, 80, 0]), 0.65


def study_picture(pixels: np.ndarray, heat: np.ndarray | None = None) -> Image.Image:
    """The views side by side. It is drawn from pixels alone, so it carries none of a file's metadata."""
    colours = np.hstack(list(pixels))[..., None].repeat(3, -1).astype(float)
    if heat is not None:
        colours += HEAT_OPACITY * np.hstack(list(heat))[..., None] * (HEAT_COLOUR - colours)
    side = max(SIDE, pixels.shape[-1])
    return Image.fromarray(colours.astype(np.uint8)).resize((side * len(pixels), side), Image.Resampling.BICUBIC)


def with_caution(picture: Image.Image) -> Image.Image:
    """The caution under the picture, so that it goes wherever the file does."""
    lines = textwrap.wrap(HEAT_MAP_CAUTION, picture.width // LETTER_WIDTH)
    captioned = ImageOps.expand(picture, (0, 0, 0, LINE_HEIGHT * len(lines) + 6))
    for number, line in enumerate(lines):
        ImageDraw.Draw(captioned).text((3, picture.height + 2 + LINE_HEIGHT * number), line, fill="white")
    return captioned


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def inline(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return data_address(buffer.getvalue(), "jpeg")
