"""The main agent: one query for each label cross-attends to what the prior agents found."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from thoraxrl.agents.layers import CrossAttention, feed_forward, learnable_embedding
from thoraxrl.agents.priors import Advice
from thoraxrl.agents.settings import ClassifierSettings
from thoraxrl.agents.views import Patches, Views


class DiagnosticLayer(nn.Module):
    """A Transformer decoder layer without self-attention."""

    def __init__(self, settings: ClassifierSettings) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(settings.width)
        self.attention = CrossAttention(settings)
        self.feed_forward_norm = nn.LayerNorm(settings.width)
        self.feed_forward = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, queries: Tensor, patches: Patches, weights: list[Tensor] | None) -> Tensor:
        context, asked = self.attention.context(patches), self.attention.query(self.attention_norm(queries))
        if weights is not None:
            weights.append(context.weights(asked))
        seen = context.attend(asked)
        queries = queries + self.dropout(self.attention.output(seen))
        return queries + self.dropout(self.feed_forward(self.feed_forward_norm(queries)))


class DiagnosticAgent(nn.Module):
    def __init__(self, settings: ClassifierSettings, labels: int, rows: int, columns: int) -> None:
        super().__init__()
        self.label_queries = learnable_embedding(labels, settings.width)
        self.positions = learnable_embedding(rows, columns, settings.width)
        self.layers = nn.ModuleList(DiagnosticLayer(settings) for _ in range(settings.layers))

    def forward(self, state: Views, advice: Sequence[Advice], weights: list[Tensor] | None = None) -> Tensor:
        """[studies, labels, width]. Each layer's attention is appended to `weights`, if that is given."""
        queries = self.label_queries.expand(len(state.counts), -1, -1)
        queries = sum((prior.queries for prior in advice if prior.queries is not None), queries)
        maps = [prior.features for prior in advice if prior.features is not None] or [state.data]
        patches = state.holding(torch.cat([features + self.positions for features in maps], dim=1)).joined()
        for layer in self.layers:
            queries = layer(queries, patches, weights)
        return queries
