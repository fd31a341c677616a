"""`thoraxrl predict`, and `thoraxrl.load`."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thoraxrl.agents.classifier import MAIN
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.decoding import write
from thoraxrl.agents.settings import Device
from thoraxrl.agents.views import Views
from thoraxrl.data.images import decode_image
from thoraxrl.data.text import readable
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike
from thoraxrl.runs.model_files import StoredModel, load_model

BATCH = 16


class Model:
    """A trained report writer or classifier."""

    def __init__(self, stored: StoredModel, compute: Compute) -> None:
        self.task = stored.task
        self._stored, self._compute = stored, compute
        self._network = stored.network.to(compute.device)

    def predict(self, images: PathLike | Sequence[PathLike]) -> list[dict[str, Any]]:
        """For a writer the images are the views of one study; for a classifier each is a study."""
        paths = [str(path) for path in (images if isinstance(images, list | tuple) else [images])]
        if not paths:
            raise UserError("Name at least one image.")
        studies = [paths] if self.task == "report" else [[path] for path in paths]
        batches = (studies[start : start + BATCH] for start in range(0, len(studies), BATCH))
        return [answer for batch in batches for answer in self._answers(batch)]

    @torch.no_grad()
    def _answers(self, studies: list[list[str]]) -> list[dict[str, Any]]:
        size = self._network.blueprint.images.size
        pixels = np.stack([decode_image(str(Path(path).expanduser()), size) for study in studies for path in study])
        views = Views(torch.from_numpy(pixels).to(self._compute.device), [len(study) for study in studies])
        with self._compute.autocast():
            answers = self._reports(views) if self.task == "report" else self._findings(views)
        return [{"images": study, **answer} for study, answer in zip(studies, answers, strict=True)]

    def _reports(self, views: Views) -> list[dict[str, Any]]:
        writer, vocabulary = self._network, Vocabulary(self._network.blueprint.vocabulary)
        written = write(writer, writer.look(views), len(views.counts), writer.blueprint.decoding)
        return [{"report": readable(vocabulary.decode(tokens))} for tokens in written.tokens[:, 0]]

    def _findings(self, views: Views) -> list[dict[str, Any]]:
        calibration, labels = self._stored.calibration, self._network.blueprint.labels
        scores = getattr(self._network(views), self._stored.head)[:, MAIN].cpu().numpy()
        return [
            {
                "probabilities": dict(zip(labels, row.tolist(), strict=True)),
                "findings": list(compress(labels, calibration.calls(row))),
            }
            for row in calibration.probabilities(scores)
        ]


def load(run: PathLike, device: Device = "auto") -> Model:
    """The model of a run folder, or of a copy of its `model/`. Nothing is downloaded."""
    # In bfloat16 an answer would depend a little on what else is in the batch.
    return Model(load_model(run), Compute.choose(device, "float32"))


def predict(run: PathLike, images: PathLike | Sequence[PathLike]) -> list[dict[str, Any]]:
    return load(run).predict(images)
