"""A trained classifier as the report writer's prior agent."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.classifier.network import MAIN, Team
from thoraxrl.agents.extras import with_usual_extras
from thoraxrl.agents.settings import GuideSpec
from thoraxrl.agents.views import Views


class Guide(nn.Module):
    """One token for each finding, made of the classifier's evidence for it and its calibrated probability."""

    def __init__(self, spec: GuideSpec, backbone: Backbone, width: int) -> None:
        super().__init__()
        self._spec, labels = spec, len(spec.labels)
        self.team = Team(spec, backbone).requires_grad_(False)
        self.evidence = nn.Linear(spec.classifier.width, width)
        self.absent = nn.Parameter(torch.randn(labels, width))
        self.present = nn.Parameter(torch.randn(labels, width))
        self.offsets = nn.Buffer(torch.tensor(spec.offsets), persistent=False)

    def forward(self, features: Views) -> Tensor:
        """[studies, labels, width]."""
        outputs, evidence = self.team.forward_with_evidence(with_usual_extras(features, self._spec.extras))
        scores = getattr(outputs, self._spec.head)[:, MAIN]
        probabilities = (self._spec.slope * scores + self.offsets).sigmoid()[..., None]
        said = self.absent + probabilities * (self.present - self.absent)
        return said + self.evidence(F.layer_norm(evidence, evidence.shape[-1:]))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.team.eval()
        return self
