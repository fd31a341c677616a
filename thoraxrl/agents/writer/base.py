"""What every report writer offers, be it ours or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from thoraxrl import plugins
from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.probe import RegionalProbe
from thoraxrl.agents.settings import DecodingSettings, PretrainedText, WriterSpec
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.findings import FindingClassifier
from thoraxrl.agents.writer.grammar import Grammar
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.vocabulary import END, UNKNOWN

# Dropping finished rows and merging equal prefixes needs the tokens on the host. A GPU would lose more by
# waiting for them than it saved, so there every shape stays fixed.
COMPACTING_DEVICES = {"cpu"}
FINDINGS_KEY = "caller"  # the finding classifier's name in stored weights


def compacts(device: torch.device) -> bool:
    return device.type in COMPACTING_DEVICES


class DecodingState(Protocol):
    """Reports being written, `tries` rows for each study."""

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        """Feed each of `rows` its `previous` token, and return their logits, or hidden states, for the next."""

    def reorder(self, parents: Tensor) -> None:
        """Make each row continue from the row `parents` names, which is of the same study."""


class Writer(nn.Module, ABC):
    """A subclass defines `encode` and `logits`. It may define `start` as well, to decode with a cache."""

    def __init__(self, spec: WriterSpec, backbone: Backbone) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = backbone
        calls_findings = spec.writer.calls_findings
        self.add_module(FINDINGS_KEY, FindingClassifier(spec, backbone) if calls_findings else None)
        self.grammar = Grammar(spec) if spec.sentences else None
        # The only tokens that it can write, in order, if a grammar leaves it fewer than the vocabulary's.
        self.writable = nn.Buffer(torch.tensor(self.grammar.tokens), persistent=False) if self.grammar else None
        self.never_written = nn.Buffer(torch.zeros(len(spec.vocabulary), dtype=torch.bool), persistent=False)
        self.never_written[UNKNOWN] = spec.text.protocol != "published"

    @classmethod
    def pretrained_text(cls, options: dict[str, Any]) -> PretrainedText | None:
        """For a writer that has a tokenizer of its own. It is stored with the model, as `spec.pretrained`."""
        return None

    def load_pretrained(self) -> None:
        """Called when training starts, and never when a stored model is opened."""

    @abstractmethod
    def encode(self, features: Views) -> Any:
        """From the backbone's features to whatever `logits` needs. It runs once for each study."""

    @abstractmethod
    def logits(self, encoded: Any, reports: Reports) -> Tensor:
        """[tokens, vocabulary]: for each target of `reports`, from the tokens before it."""

    def start(self, encoded: Any, studies: int, tries: int) -> DecodingState:
        return _Recomputing(self, encoded, studies, tries)

    def encode_with(self, features: Views, findings: Tensor | None) -> Any:
        """`encode`, for a writer that wants to know which `findings` [studies, spec.findings] it is to report."""
        return self.encode(features)

    def encode_images(self, views: Views) -> Any:
        return self.encode(self.backbone(views))

    def calls(self, features: Views, decoding: DecodingSettings) -> Tensor | None:
        """[studies, findings]: the findings to report. None for a writer that does not call them first."""
        return self.finding_classifier(features, decoding.finding_threshold) if self.finding_classifier else None

    @property
    def finding_classifier(self) -> FindingClassifier | None:
        return getattr(self, FINDINGS_KEY)

    @property
    def probe(self) -> RegionalProbe | None:
        return self.finding_classifier.probe if self.finding_classifier else None

    def hidden_states(self, encoded: Any, reports: Reports) -> Tensor:
        """What `head` turns into logits. A writer that defines both is spared the logits that nothing reads."""
        return self.logits(encoded, reports)

    def head(self, tokens: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        """From hidden states to the logits of these `tokens`, or of all."""
        return lambda logits: logits if tokens is None else logits.index_select(1, tokens)


class _Recomputing:
    def __init__(self, writer: Writer, encoded: Any, studies: int, tries: int) -> None:
        self._writer, self._encoded, self._shape = writer, encoded, (studies, tries)
        self._fed = np.zeros((studies * tries, 0), np.int64)

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        self._fed = np.pad(self._fed, ((0, 0), (0, 1)), constant_values=END)
        self._fed[rows.cpu().numpy(), -1] = previous.cpu().numpy()
        steps = self._fed.shape[1]
        reports = Reports(np.roll(self._fed, -1, axis=1), np.full(self._shape, steps), rows.device)
        return self._writer.hidden_states(self._encoded, reports)[(rows + 1) * steps - 1]

    def reorder(self, parents: Tensor) -> None:
        self._fed = self._fed[parents.cpu().numpy()]


def build_writer(spec: WriterSpec, load_pretrained: bool) -> Writer:
    name, options = spec.writer.name, spec.writer.options
    kind = plugins.find("writers", name, Writer)
    return plugins.construct(name, kind, spec, Backbone(spec, load_pretrained), options=options)
