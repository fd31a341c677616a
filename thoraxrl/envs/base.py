"""What the two environments share: the studies of one split, their pixels, and a picture of them."""

import textwrap
from abc import ABC, abstractmethod
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

from thoraxrl.data.cache import split_pixels
from thoraxrl.data.phantoms import built_in_phantoms
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import Dataset, Need
from thoraxrl.envs.extras import FreeText
from thoraxrl.files import PathLike

Observation = dict[str, Any]
Info = dict[str, Any]

PICTURE_SIZE = 256
CAPTION_LINES, LINE_HEIGHT, LETTER_WIDTH = 12, 14, 6


def view_spaces(views: int, image_size: int) -> dict[str, spaces.Space]:
    """The part of an observation that the agents read."""
    return {
        "images": spaces.Box(0, 255, (views, image_size, image_size), np.uint8),
        "views": spaces.Box(0, 1, (views,), np.int8),
    }


def is_choice(value: Any, choices: int) -> bool:
    """Whether it is one whole number from 0 to below `choices`."""
    number = np.asarray(value)
    return number.ndim == 0 and number.dtype.kind in "biuf" and bool(0 <= number < choices and number % 1 == 0)


def as_dataset(data: Dataset | PathLike | None) -> Dataset:
    return data if isinstance(data, Dataset) else read_dataset(data or built_in_phantoms())


class StudyEnv(gymnasium.Env[Observation, Any], ABC):
    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, data: Dataset | PathLike | None, split: str, image_size: int, render_mode: str | None) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be one of {self.metadata['render_modes']}")
        self.dataset = as_dataset(data)
        self.render_mode = render_mode
        self.pixel_cache = split_pixels(self.dataset, split, self.needs(self.dataset), image_size)
        self.studies = self.pixel_cache.studies
        self._shape = (self.dataset.max_views, image_size, image_size)
        self._study = 0

    @staticmethod
    @abstractmethod
    def needs(dataset: Dataset) -> Need: ...

    @abstractmethod
    def _caption(self) -> str: ...

    def _order(self, random: np.random.Generator | None) -> list[int]:
        count = len(self.studies)
        return list(range(count)) if random is None else random.permutation(count).tolist()

    def _draw_study(self) -> int:
        return int(self.np_random.integers(len(self.studies)))

    def _checked(self, study: Any) -> int:
        if not is_choice(study, len(self.studies)):
            raise ValueError(f"there is no study {study!r}: the split has {len(self.studies)}")
        return int(study)

    def _show(self, study: int) -> Observation:
        self._study = study
        pixels = self.pixel_cache[study]
        images = np.zeros(self._shape, np.uint8)
        images[: len(pixels)] = pixels
        views = (np.arange(len(images)) < len(pixels)).astype(np.int8)
        return {"images": images, "views": views, **self.studies[study].context}

    def _study_spaces(self) -> dict[str, spaces.Space]:
        return view_spaces(*self._shape[:2]) | {name: FreeText() for name in self.dataset.context_names}

    def _identity(self) -> Info:
        study = self.studies[self._study]
        return {"study": study.id, "patient": study.patient}

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return self._caption() if self.render_mode == "ansi" else None
        width = PICTURE_SIZE * max(2, self._shape[0])
        picture = Image.new("RGB", (width, PICTURE_SIZE + CAPTION_LINES * LINE_HEIGHT))
        for place, view in enumerate(self.pixel_cache[self._study]):
            picture.paste(Image.fromarray(view).resize((PICTURE_SIZE, PICTURE_SIZE)), (place * PICTURE_SIZE, 0))
        lines = [textwrap.fill(line, width // LETTER_WIDTH) for line in self._caption().splitlines()]
        ImageDraw.Draw(picture).multiline_text((4, PICTURE_SIZE + 4), "\n".join(lines), fill="white")
        return np.array(picture)
