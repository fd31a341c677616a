"""`thoraxrl predict`, and `thoraxrl.load`."""

import os
import re
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thoraxrl.agents.classifier import MAIN
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.decoding import report_on
from thoraxrl.agents.heat_maps import label_maps, sentence_maps
from thoraxrl.agents.settings import Device
from thoraxrl.agents.views import Views
from thoraxrl.data.images import decode_images
from thoraxrl.data.requests import Request, find_requests
from thoraxrl.data.text import readable, sentences_of
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.files import PathLike
from thoraxrl.policies.model_files import StoredModel, load_model
from thoraxrl.progress import track
from thoraxrl.runs.folder import OutputFolder
from thoraxrl.runs.page.pictures import study_picture

BATCH = 16

Answer = dict[str, Any]
Inputs = PathLike | Sequence[PathLike]


class Model:
    """A trained report writer or classifier."""

    def __init__(self, stored: StoredModel, device: torch.device) -> None:
        self.task = stored.task
        self._stored, self._device, self._network = stored, device, stored.network.to(device)

    def predict(self, images: Inputs, heat_maps: PathLike | None = None) -> list[Answer]:
        """One answer for each study in some files, folders or tables. Pictures go into the new folder `heat_maps`."""
        paths = [Path(path) for path in ([images] if isinstance(images, str | os.PathLike) else images)]
        requests = find_requests(paths, files_are_views=self.task == "report")
        pictures = OutputFolder(heat_maps) if heat_maps else None
        if pictures:
            pictures.require_empty()
        answers: list[Answer] = []
        starts = range(0, len(requests), BATCH)
        for start in track(starts, "Predicting", len(starts)):
            answers += self._answers(requests[start : start + BATCH], pictures.path if pictures else None, start)
        return answers

    @torch.no_grad()
    def _answers(self, requests: Sequence[Request], pictures: Path | None, first: int) -> list[Answer]:
        # Always in float32: in bfloat16 an answer would depend a little on what else is in the batch.
        pixels = decode_images([path for each in requests for path in each.images], self._network.blueprint.images.size)
        views = Views(torch.from_numpy(pixels).to(self._device), [len(each.images) for each in requests])
        outputs = self._reports(views) if self.task == "report" else self._findings(views)
        answers = []
        for request, own, (answer, subjects) in zip(requests, views.data.split(views.counts), outputs, strict=True):
            named = {"id": request.id} if request.id else {}
            answers.append({**named, "images": list(request.images), **answer})
            if pictures:
                answers[-1]["heat_maps"] = self._save_maps(own, subjects, pictures / f"{first + len(answers):04}")
        return answers

    def _reports(self, views: Views) -> list[tuple[Answer, list[Any]]]:
        writer, vocabulary = self._network, Vocabulary(self._network.blueprint.vocabulary)
        written = report_on(writer, views, writer.blueprint.decoding)
        reports = [vocabulary.decode(tokens) for tokens in written.tokens[:, 0]]
        return [
            ({"report": readable(words)}, [(readable(each), vocabulary.encode(each)) for each in sentences_of(words)])
            for words in reports
        ]

    def _findings(self, views: Views) -> list[tuple[Answer, list[Any]]]:
        calibration, labels = self._stored.calibration, self._network.blueprint.labels
        scores = getattr(self._network(views), self._stored.head)[:, MAIN].cpu().numpy()
        return [
            (
                {
                    "probabilities": dict(zip(labels, row.tolist(), strict=True)),
                    "findings": list(compress(labels, calibration.calls(row))),
                },
                [(label, column) for column, label in enumerate(labels)],
            )
            for row in calibration.probabilities(scores)
        ]

    def _save_maps(self, pixels: torch.Tensor, subjects: list[Any], stem: Path) -> list[dict[str, str]]:
        """`subjects` pairs each label with its column, or each sentence with its tokens."""
        if not subjects:
            return []
        names, which = zip(*subjects, strict=True)
        if self.task == "report":
            maps: np.ndarray = sentence_maps(self._network, pixels, which)
        else:
            maps = label_maps(self._network, pixels, which, self._stored.head)
        stem.parent.mkdir(parents=True, exist_ok=True)
        saved = []
        for number, (name, heat) in enumerate(zip(names, maps, strict=True), start=1):
            words = "-".join(re.findall(r"\w+", name.lower()))[:40]
            study_picture(pixels.cpu().numpy(), heat).save(file := f"{stem}-{number:02}-{words}.png")
            saved.append({"of": name, "file": file})
        return saved


def load(run: PathLike, device: Device = "auto") -> Model:
    """The model of a run folder, or of a copy of its `model/`. Nothing is downloaded."""
    return Model(load_model(run), Compute.choose(device).device)


def predict(run: PathLike, images: Inputs, *, heat_maps: PathLike | None = None) -> list[Answer]:
    return load(run).predict(images, heat_maps)
