"""A report writer: a GRU that is given the study's mean features with every word."""

from torch import Tensor, nn

from thoraxrl.agents.views import Views
from thoraxrl.agents.writer import Writer
from thoraxrl.agents.writer.prefixes import Reports


class GruWriter(Writer):
    def __init__(self, spec, backbone, width: int = 64) -> None:
        super().__init__(spec, backbone)
        self.image, self.embedding = nn.Linear(backbone.channels, width), nn.Embedding(len(spec.vocabulary), width)
        self.gru, self.output = nn.GRU(width, width, batch_first=True), nn.Linear(width, len(spec.vocabulary))

    def encode(self, features: Views) -> Tensor:
        return self.image(features.mean())  # [studies, width]

    def logits(self, encoded: Tensor, reports: Reports) -> Tensor:
        words = self.embedding(reports.inputs)  # [studies * tries, steps, width]
        states, _ = self.gru(words + encoded.repeat_interleave(reports.tries, 0)[:, None])
        return self.output(reports.slots.unpad(states))
