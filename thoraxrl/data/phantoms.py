"""Synthetic chest radiographs whose pixels, labels and reports agree. They are drawings, not patients."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from thoraxrl.files import atomically, cache_folder

SIZE = 128
PREVALENCE = 0.3
BUILT_IN_STUDIES = 80


class Sentences(NamedTuple):
    present: str
    absent: str


FINDINGS = {
    "Cardiomegaly": Sentences("The heart is enlarged.", "The heart size is normal."),
    "Effusion": Sentences("A pleural effusion blunts the lung base.", "The costophrenic angles are sharp."),
    "Mass": Sentences("There is a rounded mass in the upper lung.", "The upper lungs are clear."),
    "Pneumothorax": Sentences("A pneumothorax is seen.", "Both lungs are fully expanded."),
}


def write_phantoms(folder: Path, studies: int, seed: int = 0) -> None:
    """A data set in R2Gen's layout, split 70/15/15. Every third study also has a lateral view."""
    random = np.random.default_rng(seed)
    annotation: dict[str, list[dict[str, object]]] = {"train": [], "val": [], "test": []}
    (folder / "images").mkdir(parents=True)
    for number in range(studies):
        findings = [name for name in FINDINGS if random.random() < PREVALENCE]
        views = {"frontal": draw_frontal(findings, random)}
        if number % 3 == 0:
            views["lateral"] = draw_lateral(findings, random)
        id = f"phantom{number:05}"
        for view, pixels in views.items():
            Image.fromarray(pixels).save(folder / "images" / f"{id}-{view}.png", compress_level=1)
        split = "train" if number < 0.7 * studies else "val" if number < 0.85 * studies else "test"
        annotation[split].append(
            {
                "id": id,
                "image_path": [f"{id}-{view}.png" for view in views],
                "report": describe(findings),
                "finding_labels": findings,
            }
        )
    (folder / "annotation.json").write_text(json.dumps(annotation, indent=1), encoding="utf-8")


def built_in_phantoms() -> Path:
    """The small set that an environment uses when it is given no data."""
    folder = cache_folder("phantoms") / "v1"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            with atomically(folder) as partial:
                write_phantoms(partial, BUILT_IN_STUDIES)
    return folder


def describe(findings: Collection[str]) -> str:
    return " ".join(text.present if name in findings else text.absent for name, text in FINDINGS.items())


class _Film:
    """Grey levels from 0 to 1 on coordinates from -1 to 1, placed and exposed a little differently each time."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        axis = np.linspace(-1, 1, SIZE) * random.uniform(0.96, 1.04)
        self.x, self.y = np.meshgrid(axis + random.uniform(-0.03, 0.03), axis + random.uniform(-0.03, 0.03))
        self._levels = np.full((SIZE, SIZE), 0.05)

    def ellipse(self, x: float, y: float, width: float, height: float) -> NDArray[np.float64]:
        distance = np.hypot((self.x - x) / width, (self.y - y) / height)
        return np.clip((1 - distance) * 12, 0, 1)

    def paint(self, shape: NDArray[np.float64], level: float | NDArray[np.float64]) -> None:
        self._levels += shape * (level - self._levels)

    def develop(self) -> NDArray[np.uint8]:
        levels = self._levels * self._random.uniform(0.92, 1.08) + self._random.normal(0, 0.015, (SIZE, SIZE))
        return (levels.clip(0, 1) * 255).astype(np.uint8)


def draw_frontal(findings: Collection[str], random: np.random.Generator) -> NDArray[np.uint8]:
    film = _Film(random)
    film.paint(film.ellipse(0, 0.2, 0.98, 1.25), 0.58)
    lungs = {side: film.ellipse(0.42 * side, -0.05, 0.34, 0.72) for side in (-1, 1)}
    ribs = 0.26 + 0.05 * np.sin(26 * (film.y - 0.5 * film.x**2))
    film.paint(lungs[-1] + lungs[1], ribs)
    film.paint(film.ellipse(0, 0, 0.08, 1.2), 0.7)
    first_side = int(random.choice([-1, 1]))
    if "Pneumothorax" in findings:
        film.paint(lungs[first_side] * (1 - film.ellipse(0.25 * first_side, 0.25, 0.3, 0.45)), 0.0)
    if "Mass" in findings:
        radius = random.uniform(0.15, 0.19)
        film.paint(film.ellipse(-0.42 * first_side, random.uniform(-0.45, -0.3), radius, radius), 0.95)
    if "Effusion" in findings:
        fluid = np.clip((film.y - random.uniform(0.1, 0.25)) * 15, 0, 1)
        film.paint(lungs[int(random.choice([-1, 1]))] * fluid, 0.95)
    heart = random.uniform(0.44, 0.5) if "Cardiomegaly" in findings else random.uniform(0.2, 0.25)
    film.paint(film.ellipse(0.06, 0.25, heart, 0.16 + 0.5 * heart), 0.76)
    return film.develop()


def draw_lateral(findings: Collection[str], random: np.random.Generator) -> NDArray[np.uint8]:
    film = _Film(random)
    film.paint(film.ellipse(0, 0.2, 0.75, 1.25), 0.58)
    lung = film.ellipse(0, -0.05, 0.55, 0.72)
    film.paint(lung, 0.3 + 0.04 * np.sin(26 * (film.y + 0.4 * film.x)))
    film.paint(film.ellipse(0.55, 0, 0.09, 1.1), 0.7)
    if "Effusion" in findings:
        film.paint(lung * np.clip((film.y - 0.25) * 15, 0, 1), 0.95)
    heart = 0.4 if "Cardiomegaly" in findings else 0.24
    film.paint(film.ellipse(-0.2, 0.25, heart, heart), 0.76)
    return film.develop()
