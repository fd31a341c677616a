"""What each task's model says about a study, and where it looked."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from thoraxrl.agents.classifier.network import MAIN
from thoraxrl.agents.heat_maps import finding_maps, label_maps
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.decoding import generate
from thoraxrl.data.text import readable
from thoraxrl.metrics.findings.labeller import Labeller, make_labeller
from thoraxrl.storage.model import StoredModel

Answer = dict[str, Any]
HeatMaps = list[tuple[str, np.ndarray]]


class Predictor(ABC):
    FILES_ARE_VIEWS: ClassVar[bool]
    """Whether loose image files are the views of one study, or each a study of its own."""

    def __init__(self, stored: StoredModel) -> None:
        self.stored, self.network = stored, stored.network

    @abstractmethod
    def predict(self, views: Views) -> list[tuple[Answer, Any]]:
        """Each study's answer, and the raw output that `heat_maps` explains."""

    @abstractmethod
    def heat_maps(self, pixels: Tensor, output: Any) -> HeatMaps: ...


class ReportPredictor(Predictor):
    FILES_ARE_VIEWS = True

    def predict(self, views: Views) -> list[tuple[Answer, list[str]]]:
        spec = self.network.spec
        reports = map(spec.make_vocabulary().decode, generate(self.network, views, spec.decoding).tokens[:, 0])
        return [({"report": readable(words)}, words) for words in reports]

    def heat_maps(self, pixels: Tensor, output: list[str]) -> HeatMaps:
        return finding_maps(self.network, pixels, output, self._labeller)

    @cached_property
    def _labeller(self) -> Labeller:
        return make_labeller(self.stored.trained_on.labeller)


class LabelPredictor(Predictor):
    FILES_ARE_VIEWS = False

    def predict(self, views: Views) -> list[tuple[Answer, np.ndarray]]:
        scores = getattr(self.network(views), self.stored.head)[:, MAIN].cpu().numpy()
        return [(self._answer(row), row) for row in self.stored.calibration.probabilities(scores)]

    def heat_maps(self, pixels: Tensor, output: np.ndarray) -> HeatMaps:
        spec = self.network.spec
        maps = label_maps(self.network, pixels, np.flatnonzero(spec.is_finding).tolist(), self.stored.head)
        return list(zip(compress(spec.labels, spec.is_finding), maps, strict=True))

    def _answer(self, probabilities: np.ndarray) -> Answer:
        spec = self.network.spec
        return {
            "probabilities": dict(compress(zip(spec.labels, probabilities.tolist(), strict=True), spec.is_finding)),
            "findings": list(compress(spec.labels, self.stored.calibration.calls(probabilities) & spec.is_finding)),
        }
