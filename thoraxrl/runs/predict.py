"""`thoraxrl predict`, and `thoraxrl.load`."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import compress, count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thoraxrl.agents.classifier import MAIN
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.decoding import report_on
from thoraxrl.agents.heat_maps import finding_maps, label_maps
from thoraxrl.agents.settings import Device
from thoraxrl.agents.views import Views
from thoraxrl.data.requests import Request, find_requests
from thoraxrl.data.text import readable
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.files import PathLike
from thoraxrl.metrics.findings.labeller import Labeller, make_labeller
from thoraxrl.policies.model_files import StoredModel, TrainedOn, load_model
from thoraxrl.progress import track, warn
from thoraxrl.runs.folder import OutputFolder, RunFolder
from thoraxrl.runs.page.pictures import study_picture
from thoraxrl.runs.screening import screen

BATCH = 16

Answer = dict[str, Any]
Inputs = PathLike | Sequence[PathLike]


class Model:
    """A trained report writer or classifier."""

    def __init__(self, stored: StoredModel, trained_on: TrainedOn, device: torch.device) -> None:
        self.task = stored.task
        self._stored, self._trained_on = stored, trained_on
        self._device, self._network = device, stored.network.to(device)

    def predict(self, images: Inputs, heat_maps: PathLike | None = None, *, any_image: bool = False) -> list[Answer]:
        """One answer for each study in some files, folders or tables. Pictures go into the new folder `heat_maps`.

        A file that is unreadable or no chest radiograph gets an item of its own, with a `problem` and no answer.
        """
        paths = [Path(path) for path in ([images] if isinstance(images, str | os.PathLike) else images)]
        requests = find_requests(paths, files_are_views=self.task == "report")
        stems = None
        if heat_maps:
            (pictures := OutputFolder(heat_maps)).require_empty()
            stems = (pictures.path / f"{number:04}" for number in count(1))
        starts = range(0, len(requests), BATCH)
        batches = (requests[start : start + BATCH] for start in track(starts, "Predicting", len(starts)))
        return [answer for batch in batches for answer in self._answers(batch, stems, any_image)]

    @torch.no_grad()
    def _answers(self, requests: Sequence[Request], stems: Iterator[Path] | None, any_image: bool) -> list[Answer]:
        screened = screen(requests, self._network.blueprint.images.size, self._trained_on, any_image)
        studies = [np.stack([view.pixels for view in each.views]) for each in screened if each.views]
        outputs = zip(studies, self._read(studies) if studies else (), strict=True)
        answers: list[Answer] = []
        for request, (views, problems) in zip(requests, screened, strict=True):
            named, own = {"id": request.id} if request.id else {}, []
            stem = next(stems) if stems else None
            if views:
                pixels, (answer, words) = next(outputs)
                maps = {"heat_maps": self._save_maps(pixels, words, stem)} if stem else {}
                own.append({**named, "images": [view.path for view in views], **answer, **maps})
            own += [{**named, "images": list(files), "problem": problem} for files, problem in problems]
            answers += sorted(own, key=lambda item: list(map(request.images.index, item["images"])))
        return answers

    def _read(self, studies: list[np.ndarray]) -> list[tuple[Answer, list[str]]]:
        """Each study's answer, and the words of its report."""
        # Always in float32: in bfloat16 an answer would depend a little on what else is in the batch.
        views = Views(torch.from_numpy(np.concatenate(studies)).to(self._device), list(map(len, studies)))
        blueprint = self._network.blueprint
        if self.task == "report":
            written, vocabulary = report_on(self._network, views, blueprint.decoding), Vocabulary(blueprint.vocabulary)
            return [({"report": readable(words)}, words) for words in map(vocabulary.decode, written.tokens[:, 0])]
        calibration, labels = self._stored.calibration, blueprint.labels
        scores = getattr(self._network(views), self._stored.head)[:, MAIN].cpu().numpy()
        answers = (
            {
                "probabilities": dict(zip(labels, row.tolist(), strict=True)),
                "findings": list(compress(labels, calibration.calls(row))),
            }
            for row in calibration.probabilities(scores)
        )
        return [(answer, []) for answer in answers]

    @cached_property
    def _labeller(self) -> Labeller:
        return make_labeller(self._trained_on.labeller)

    def _save_maps(self, pixels: np.ndarray, words: list[str], stem: Path) -> list[dict[str, str]]:
        network, on_device = self._network, torch.from_numpy(pixels).to(self._device)
        if self.task == "report":
            maps = finding_maps(network, on_device, words, self._labeller)
        else:
            labels = network.blueprint.labels
            maps = list(zip(labels, label_maps(network, on_device, range(len(labels)), self._stored.head), strict=True))
        stem.parent.mkdir(parents=True, exist_ok=True)
        saved = []
        for number, (name, heat) in enumerate(maps, start=1):
            short = "-".join(re.findall(r"\w+", name.lower()))[:40]
            study_picture(pixels, heat).save(file := f"{stem}-{number:02}-{short}.png")
            saved.append({"of": name, "file": file})
        return saved


def load(run: PathLike, device: Device = "auto") -> Model:
    """The model of a run folder, or of a copy of its `model/`. Nothing is downloaded."""
    stored = load_model(run)
    trained_on = stored.trained_on or _from_settings(RunFolder.of_model(run))
    warn(*trained_on.warnings)
    return Model(stored, trained_on, Compute.choose(device).device)


def _from_settings(run: RunFolder) -> TrainedOn:
    """Before format version 3, only the run's config.yaml says what a model was trained on."""
    if not run.config.exists():
        return TrainedOn()
    recipe = run.read_recipe()
    return TrainedOn(views=recipe.data.views, chest_radiographs=recipe.data.path is not None, labeller=recipe.labeller)


def predict(
    run: PathLike, images: Inputs, *, heat_maps: PathLike | None = None, any_image: bool = False
) -> list[Answer]:
    return load(run).predict(images, heat_maps, any_image=any_image)
