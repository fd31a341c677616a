"""The prior agents: each reads the state, scores the labels itself, and advises the diagnostic agent."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from thoraxrl.agents.layers import learnable_embedding
from thoraxrl.agents.views import Views


class Advice(NamedTuple):
    evidence: Tensor
    """[studies, width] or [studies, labels, width]: the agent's probabilities and Q-values are read from it."""
    queries: Tensor | None = None
    """[studies, labels, width], added to the diagnostic agent's first queries."""
    features: Tensor | None = None
    """[views, rows, columns, width], for the diagnostic agent to attend to."""


class PriorAgent(nn.Module, ABC):
    """A subclass's constructor takes `width` and `labels`, then its entry in `classifier.options`."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, state: Views) -> Advice:
        """`state.data` is [views, rows, columns, width]."""


class SemanticAgent(PriorAgent):
    """A first classification of the whole study, as one embedding for each label."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)
        self.summary = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.label_embeddings = learnable_embedding(labels, width)
        self.label_gates = nn.Parameter(torch.randn(labels, width))

    def forward(self, state: Views) -> Advice:
        pooled = state.mean()
        summary = (pooled + self.summary(pooled))[:, None]
        embeddings = self.label_embeddings + 2 * self.label_gates.sigmoid() * summary
        return Advice(evidence=embeddings, queries=embeddings, features=state.data)


class VisualAgent(PriorAgent):
    """A coarse foreground map, learnt from image labels alone: a channel gate, then a spatial gate."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__(width, labels)
        narrow = max(4, width // 8)
        self.channel_gate = nn.Sequential(nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width))
        self.spatial_gate = nn.Sequential(nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, 1))

    def forward(self, state: Views) -> Advice:
        features = state.data
        channels = self.channel_gate(features.mean((1, 2))) + self.channel_gate(features.amax((1, 2)))
        features = features * 2 * channels.sigmoid()[:, None, None]
        foreground = self.spatial_gate(features).sigmoid()  # [views, rows, columns, 1]
        weighted = features * foreground
        # Dividing by the map's area lets a small lesion count as much as a large one.
        evidence = state.holding(weighted).mean() / (state.holding(foreground).mean() + 1e-4)
        return Advice(evidence=evidence, features=weighted)
