"""The writer's first step: call the findings, so that the words only have to say them.

Text scores pay most for the normal report, whatever the image. So the calls are learnt apart from the words, and
while it trains the decoder is told the reference's own findings, which it can always trust.
"""

import torch
from torch import Tensor, nn

from thoraxrl.agents.backbone import Backbone
from thoraxrl.agents.layers import FIRST_LOGIT, start_at
from thoraxrl.agents.regions import RegionalReadout
from thoraxrl.agents.views import Views
from thoraxrl.data.studies import OBSERVATIONS

CALLED = [column for column, name in enumerate(OBSERVATIONS) if name != "No Finding"]
FINDINGS = [OBSERVATIONS[column] for column in CALLED]


class FindingCaller(nn.Module):
    def __init__(self, backbone: Backbone, width: int, pace: float) -> None:
        super().__init__()
        self.readout = RegionalReadout(backbone.rows, backbone.columns, backbone.channels, len(CALLED), pace)
        self.bias = nn.Parameter(torch.full((len(CALLED),), FIRST_LOGIT))
        self.codes = nn.Parameter(torch.randn(len(CALLED), width))

    def forward(self, features: Views) -> Tensor:
        """Logits [studies, findings]."""
        return self.readout(features) + self.bias

    def calls(self, features: Views, threshold: float) -> Tensor:
        """0 or 1, with the gradient of the probability, for heat maps."""
        probabilities = self(features).sigmoid()
        return (probabilities > threshold) + (probabilities - probabilities.detach())

    def prompt(self, findings: Tensor) -> Tensor:
        """[studies, 1, width], to add to every patch."""
        return (findings.float() @ self.codes)[:, None]

    def expect(self, prevalence: Tensor) -> None:
        start_at(self.bias, prevalence)
