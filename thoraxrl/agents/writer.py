"""What every report writer offers, be it ours or a user's."""

from abc import ABC, abstractmethod
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from thoraxrl import plugins
from thoraxrl.agents.backbone import Backbone
from thoraxrl.agents.caller import FindingCaller
from thoraxrl.agents.grammar import Grammar
from thoraxrl.agents.prefixes import Reports
from thoraxrl.agents.regions import RegionalProbe
from thoraxrl.agents.settings import DecodingSettings, WriterBlueprint
from thoraxrl.agents.views import Views
from thoraxrl.data.vocabulary import END, UNKNOWN

# Dropping finished rows and merging equal prefixes needs the tokens on the host. A GPU would lose more by
# waiting for them than it saved, so there every shape stays fixed.
COMPACTING_DEVICES = {"cpu"}


def compacts(device: torch.device) -> bool:
    return device.type in COMPACTING_DEVICES


class DecodingState(Protocol):
    """Reports being written, `tries` rows for each study."""

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        """Feed each of `rows` its `previous` token, and return their logits for the next."""

    def reorder(self, parents: Tensor) -> None:
        """Make each row continue from the row `parents` names, which is of the same study."""


class Writer(nn.Module, ABC):
    """A subclass defines `encode` and `logits`. It may define `start` as well, to decode with a cache."""

    def __init__(self, blueprint: WriterBlueprint, backbone: Backbone) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.backbone = backbone
        self.caller = FindingCaller(backbone, blueprint.writer.width) if blueprint.writer.calls_findings else None
        self.grammar = Grammar(blueprint) if blueprint.sentences else None

    @abstractmethod
    def encode(self, features: Views) -> Any:
        """From the backbone's features to whatever `logits` needs. It runs once for each study."""

    @abstractmethod
    def logits(self, encoded: Any, reports: Reports) -> Tensor:
        """[tokens, vocabulary]: for each target of `reports`, from the tokens before it."""

    def start(self, encoded: Any, studies: int, tries: int) -> DecodingState:
        return _Recomputing(self, encoded, studies, tries)

    def encode_with(self, features: Views, findings: Tensor | None) -> Any:
        """`encode`, for a writer that wants to know which `findings` [studies, 13] it is to report."""
        return self.encode(features)

    def calls(self, features: Views, decoding: DecodingSettings) -> Tensor | None:
        return self.caller(features, decoding.finding_threshold) if self.caller else None

    def look(self, views: Views) -> Any:
        return self.encode(self.backbone(views))

    @property
    def probe(self) -> RegionalProbe | None:
        return self.caller.probe if self.caller else None

    def allowed(self, logits: Tensor) -> Tensor:
        """The logits of the policy: in float32, and without `<unk>` outside the published protocol."""
        logits = logits.float()
        if self.blueprint.text.protocol == "published":
            return logits
        return logits.masked_fill(torch.arange(logits.shape[-1], device=logits.device) == UNKNOWN, -torch.inf)


class _Recomputing:
    def __init__(self, writer: Writer, encoded: Any, studies: int, tries: int) -> None:
        self._writer, self._encoded, self._shape = writer, encoded, (studies, tries)
        self._fed = np.zeros((studies * tries, 0), np.int64)

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        self._fed = np.pad(self._fed, ((0, 0), (0, 1)), constant_values=END)
        self._fed[rows.cpu().numpy(), -1] = previous.cpu().numpy()
        steps = self._fed.shape[1]
        reports = Reports(np.roll(self._fed, -1, axis=1), np.full(self._shape, steps), rows.device)
        return self._writer.logits(self._encoded, reports)[(rows + 1) * steps - 1]

    def reorder(self, parents: Tensor) -> None:
        self._fed = self._fed[parents.cpu().numpy()]


def build_writer(blueprint: WriterBlueprint, load_pretrained: bool) -> Writer:
    name, options = blueprint.writer.name, blueprint.writer.options
    kind = plugins.find("writers", name, Writer)
    return plugins.construct(name, kind, blueprint, Backbone(blueprint, load_pretrained), options=options)
