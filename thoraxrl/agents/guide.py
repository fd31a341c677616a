"""A trained classifier as the report writer's prior agent."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.backbone import Backbone
from thoraxrl.agents.classifier import MAIN, Team
from thoraxrl.agents.settings import GuideBlueprint
from thoraxrl.agents.views import Views


class Guide(nn.Module):
    """One token for each finding, made of the classifier's evidence for it and its calibrated probability."""

    def __init__(self, blueprint: GuideBlueprint, backbone: Backbone, width: int) -> None:
        super().__init__()
        self._blueprint, labels = blueprint, len(blueprint.labels)
        self.team = Team(blueprint, backbone).requires_grad_(False)
        self.evidence = nn.Linear(blueprint.classifier.width, width)
        self.absent = nn.Parameter(torch.randn(labels, width))
        self.present = nn.Parameter(torch.randn(labels, width))
        self.offsets = nn.Buffer(torch.tensor(blueprint.offsets), persistent=False)

    def forward(self, features: Views) -> Tensor:
        """[studies, labels, width]."""
        verdicts, evidence = self.team.deliberate(features)
        scores = getattr(verdicts, self._blueprint.head)[:, MAIN]
        probabilities = (self._blueprint.slope * scores + self.offsets).sigmoid()[..., None]
        said = self.absent + probabilities * (self.present - self.absent)
        return said + self.evidence(F.layer_norm(evidence, evidence.shape[-1:]))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.team.eval()
        return self
