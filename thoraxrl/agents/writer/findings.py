"""The writer's first step: decide which findings to state, so that the words only have to say them."""

import torch
from torch import Tensor, nn

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.probe import RegionalProbe
from thoraxrl.agents.settings import WriterSpec
from thoraxrl.agents.views import Views

LIKELIER_THAN_NOT = 0.5


class FindingClassifier(nn.Module):
    """A probe gives each finding's probability p. The finding is stated where its value, slope · p + intercept, is
    positive. The probe learns from the references, and the values from the environment's rewards."""

    def __init__(self, spec: WriterSpec, backbone: Backbone) -> None:
        super().__init__()
        findings = len(spec.findings)
        self.probe = RegionalProbe(backbone.rows, backbone.columns, backbone.channels, findings, keeps_folds=True)
        self.codes = nn.Parameter(torch.randn(findings, spec.writer.width))
        self.values = nn.Buffer(threshold_values(findings, spec.decoding.finding_threshold))

    def forward(self, features: Views, threshold: float | None) -> Tensor:
        """[studies, findings]: 0 or 1, with the gradient of the probability, for heat maps."""
        probabilities = self.probe(features).sigmoid()
        stated = self.decide(probabilities) if threshold is None else probabilities > threshold
        return stated + (probabilities - probabilities.detach())

    def decide(self, probabilities: Tensor) -> Tensor:
        slopes, intercepts = self.values.unbind(1)
        return slopes * probabilities + intercepts > 0

    def prompt(self, findings: Tensor) -> Tensor:
        """[studies, 1, width], to add to every patch."""
        return (findings.float() @ self.codes)[:, None]


def threshold_values(findings: int, threshold: float | None) -> Tensor:
    """[findings, 2]: the values that state a finding above this probability."""
    return torch.tensor([1, -(LIKELIER_THAN_NOT if threshold is None else threshold)]).repeat(findings, 1).float()
