"""Radiographs with heat maps on them."""

import base64
import io

import numpy as np
from PIL import Image

SIDE = 256
HEAT_COLOUR, HEAT_OPACITY = np.array([255, 80, 0]), 0.65


def study_picture(pixels: np.ndarray, heat: np.ndarray | None = None) -> Image.Image:
    """The views side by side. It is drawn from pixels alone, so it carries none of a file's metadata."""
    colours = np.hstack(list(pixels))[..., None].repeat(3, -1).astype(float)
    if heat is not None:
        colours += HEAT_OPACITY * np.hstack(list(heat))[..., None] * (HEAT_COLOUR - colours)
    side = max(SIDE, pixels.shape[-1])
    return Image.fromarray(colours.astype(np.uint8)).resize((side * len(pixels), side), Image.Resampling.BICUBIC)


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def inline(picture: Image.Image) -> str:
    picture.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return data_address(buffer.getvalue(), "jpeg")
