"""Which images of a study a model can read, and why it cannot read the others."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from thoraxrl.agents.view_classifier import is_blank, view_classifier
from thoraxrl.data.cells import FRONTAL, LATERAL
from thoraxrl.data.images import THUMBNAIL, decode_image, is_colourful, thumbnails
from thoraxrl.data.requests import Request
from thoraxrl.errors import UserError
from thoraxrl.storage.model import TrainedOn

ADVICE = "To answer it anyway, add --any-image."


class View(NamedTuple):
    path: str
    pixels: np.ndarray
    position: str
    """As stated, or else as it looks: `frontal`, `lateral` or `other`."""
    is_stated: bool


class Screened(NamedTuple):
    views: list[View]
    problems: list[tuple[Sequence[str], str]]
    """Each with the files that it is about."""


def screen(requests: Sequence[Request], size: int, trained_on: TrainedOn, any_image: bool) -> list[Screened]:
    def read(path: str) -> View | str:
        """The image, or what is wrong with it."""
        try:
            pixels = decode_image(path, size)
            small = thumbnails(pixels[None]) if size >= THUMBNAIL else decode_image(path, THUMBNAIL)[None]
        except UserError as error:
            return str(error)
        (look,) = network.views(small)
        if not any_image and is_blank(small)[0]:
            return f"{path} is blank. {ADVICE}"
        if not any_image and trained_on.chest_radiographs and (look == "other" or is_colourful(path)):
            return f"{path} does not look like a chest radiograph. {ADVICE}"
        return View(path, pixels, look, is_stated=False)

    def screened(request: Request) -> Screened:
        if request.problem:
            return Screened([], [(request.images, request.problem)])
        views, problems = [], list[tuple[Sequence[str], str]]()
        for path, stated in zip_longest(request.images, map(_position, request.views)):
            if isinstance(image := images[path], str):
                problems.append(([path], image))
            else:
                views.append(image._replace(position=stated, is_stated=True) if stated else image)
        if not (chosen := _as_in_training(views, trained_on.views)) and views and not any_image:
            cause = f"The model reads {trained_on.views} views only, and {views[0].path} is not one. {ADVICE}"
            return Screened([], [*problems, ([view.path for view in views], cause)])
        return Screened(chosen or views, problems)

    network, paths = view_classifier(), list({path for each in requests if not each.problem for path in each.images})
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        images = dict(zip(paths, pool.map(read, paths), strict=True))
    return list(map(screened, requests))


def _position(stated: str) -> str:
    return "frontal" if stated in FRONTAL else "lateral" if stated in LATERAL else ""


def _as_in_training(views: list[View], wanted: str) -> list[View]:
    if wanted == "all":
        return views
    if wanted == "first":  # Frontal views come first where the data says which they are.
        return sorted(views, key=lambda view: not (view.is_stated and view.position == "frontal"))[:1]
    return [view for view in views if view.position in (wanted, "other")]
