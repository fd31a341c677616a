"""What `thoraxrl.load` returns."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from thoraxrl.agents.compute import explaining_memory
from thoraxrl.agents.views import Views
from thoraxrl.data import tables
from thoraxrl.data.images import InMemory
from thoraxrl.data.requests import Request, find_requests
from thoraxrl.files import PathLike
from thoraxrl.html.pictures import study_picture, with_caution
from thoraxrl.prediction.context import stacked_context, with_context
from thoraxrl.prediction.predictors import Answer, Predictor
from thoraxrl.prediction.screening import screen
from thoraxrl.progress import track
from thoraxrl.registry import definition
from thoraxrl.storage.model import StoredModel
from thoraxrl.storage.output_folder import OutputFolder
from thoraxrl.stores.mirror import fetched, with_uris
from thoraxrl.stores.places import Uri, parse_place

BATCH = 32

Input = PathLike | np.ndarray | Image.Image
Inputs = Input | Sequence[Input]


class Model:
    """A trained report writer or classifier."""

    def __init__(self, stored: StoredModel, device: torch.device) -> None:
        self.task, self._device, self._trained_on = stored.task, device, stored.trained_on
        self._network = stored.network.to(device)
        self._predictor: Predictor = definition(stored.task).predictor(stored)

    def predict(
        self,
        images: Inputs,
        heat_maps: PathLike | None = None,
        *,
        any_image: bool = False,
        context: Mapping[str, Any] | None = None,
    ) -> list[Answer]:
        """One answer for each study in some files, folders, tables, arrays or Pillow images.

        Pictures go into the new folder `heat_maps`. An image that is unreadable or no chest radiograph gets an item of
        its own, with a `problem` and no answer. `context` is what a model reads beside the images, for each study
        whose table has no column for it.
        """
        several = [images] if isinstance(images, str | os.PathLike | np.ndarray | Image.Image) else images
        given = list(enumerate(several, 1))
        paths = [
            fetched(each, with_folder=tables.SUFFIXES)
            if isinstance(each, str | os.PathLike)
            else InMemory(f"image {n}", each)
            for n, each in given
        ]
        requests = find_requests(paths, files_are_views=self._predictor.FILES_ARE_VIEWS)
        requests = with_context(requests, context or {}, self._network.spec.extras)
        stems = None
        if heat_maps:
            (pictures := OutputFolder(heat_maps)).require_empty()
            stems = (pictures.path / f"{number:04}" for number in count(1))
        starts = range(0, len(requests), BATCH)
        batches = (requests[start : start + BATCH] for start in track(starts, "Predicting", len(starts)))
        answers = [answer for batch in batches for answer in self._answers(batch, stems, any_image)]
        places = (parse_place(each) for _, each in given if isinstance(each, str | os.PathLike))
        uris = [place for place in places if isinstance(place, Uri)]
        return [answer | {"images": with_uris(answer["images"], uris)} for answer in answers] if uris else answers

    @torch.no_grad()
    def _answers(self, requests: Sequence[Request], stems: Iterator[Path] | None, any_image: bool) -> list[Answer]:
        screened = screen(requests, self._network.spec.images.size, self._trained_on, any_image)
        studies = [np.stack([view.pixels for view in each.views]) for each in screened if each.views]
        readable = [request for request, each in zip(requests, screened, strict=True) if each.views]
        outputs = zip(studies, self._read(studies, readable) if studies else (), strict=True)
        answers: list[Answer] = []
        for request, (views, problems) in zip(requests, screened, strict=True):
            named, own = {"id": request.id} if request.id else {}, []
            stem = next(stems) if stems else None
            if views:
                pixels, (answer, output) = next(outputs)
                maps = {"heat_maps": self._save_maps(pixels, output, stem)} if stem else {}
                own.append({**named, "images": [str(view.path) for view in views], **answer, **maps})
            own += [{**named, "images": list(map(str, files)), "problem": problem} for files, problem in problems]
            answers += sorted(own, key=lambda item: list(map(request.images.index, item["images"])))
        return answers

    @explaining_memory("Predict with --device cpu.")
    def _read(self, studies: list[np.ndarray], requests: Sequence[Request]) -> list[tuple[Answer, Any]]:
        # Always in float32: in bfloat16 an answer would depend a little on what else is in the batch.
        pixels = torch.from_numpy(np.concatenate(studies)).to(self._device)
        extras = stacked_context(requests, self._network.spec.extras, self._device)
        return self._predictor.predict(Views(pixels, list(map(len, studies)), extras))

    def _save_maps(self, pixels: np.ndarray, output: Any, stem: Path) -> list[dict[str, str]]:
        maps = self._predictor.heat_maps(torch.from_numpy(pixels).to(self._device), output)
        stem.parent.mkdir(parents=True, exist_ok=True)
        saved = []
        for number, (name, heat) in enumerate(maps, start=1):
            short = "-".join(re.findall(r"\w+", name.lower()))[:40]
            with_caution(study_picture(pixels, heat)).save(file := f"{stem}-{number:02}-{short}.png")
            saved.append({"of": name, "file": file})
        return saved
