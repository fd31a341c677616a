"""The writer's first step: call the findings, so that the words only have to say them.

Text scores pay most for the normal report, whatever the image. So the calls are fitted apart from the words.
"""

import torch
from torch import Tensor, nn

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.probe import RegionalProbe
from thoraxrl.agents.views import Views
from thoraxrl.data.studies import OBSERVATIONS

FINDING_COLUMNS = [column for column, name in enumerate(OBSERVATIONS) if name != "No Finding"]
FINDINGS = [OBSERVATIONS[column] for column in FINDING_COLUMNS]


class FindingClassifier(nn.Module):
    def __init__(self, backbone: Backbone, width: int) -> None:
        super().__init__()
        self.probe = RegionalProbe(backbone.rows, backbone.columns, backbone.channels, len(FINDING_COLUMNS))
        self.codes = nn.Parameter(torch.randn(len(FINDING_COLUMNS), width))

    def forward(self, features: Views, threshold: float | Tensor) -> Tensor:
        """[studies, findings]: 0 or 1, with the gradient of the probability, for heat maps."""
        probabilities = self.probe(features).sigmoid()
        return (probabilities > threshold) + (probabilities - probabilities.detach())

    def prompt(self, findings: Tensor) -> Tensor:
        """[studies, 1, width], to add to every patch."""
        return (findings.float() @ self.codes)[:, None]
