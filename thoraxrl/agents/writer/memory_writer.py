"""The report writer of the RMPT paper: a Transformer encoder over patches, and a memory-driven decoder."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.backbones.features import pooled
from thoraxrl.agents.extras import ExtrasEncoder
from thoraxrl.agents.layers import (
    Context,
    CrossAttention,
    feed_forward,
    learnable_embedding,
    self_attention,
    tune_for_decoding,
)
from thoraxrl.agents.settings import WriterSettings, WriterSpec
from thoraxrl.agents.views import Patches, Views
from thoraxrl.agents.writer.base import Writer
from thoraxrl.agents.writer.cached_decoding import CachedDecoding, Queries
from thoraxrl.agents.writer.guide import Guide
from thoraxrl.agents.writer.memory import NormConditioner, RelationalMemory, conditional_norm
from thoraxrl.agents.writer.prefixes import Reports

NORMS_PER_LAYER = 3


class EncoderLayer(nn.Module):
    def __init__(self, settings: WriterSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.attention_norm = nn.LayerNorm(settings.width)
        self.query_key_value = nn.Linear(settings.width, 3 * settings.width)
        self.attention_output = nn.Linear(settings.width, settings.width)
        self.feed_forward_norm = nn.LayerNorm(settings.width)
        self.feed_forward = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        attended = self_attention(self.query_key_value(self.attention_norm(tokens)), self.heads, mask)
        tokens = tokens + self.dropout(self.attention_output(attended))
        return tokens + self.dropout(self.feed_forward(self.feed_forward_norm(tokens)))


class DecoderLayer(nn.Module):
    def __init__(self, settings: WriterSettings) -> None:
        super().__init__()
        self.query_key_value = nn.Linear(settings.width, 3 * settings.width)
        self.attention_output = nn.Linear(settings.width, settings.width)
        self.cross_attention = CrossAttention(settings)
        self.feed_forward = feed_forward(settings)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(
        self,
        tokens: Tensor,  # [tokens, width], flat
        norms: Sequence[Tensor],  # a scale and a shift for each of the three norms
        context: Context,
        queries: Queries,
    ) -> Tensor:
        attended = queries.attend_to_words(self.query_key_value(conditional_norm(tokens, *norms[0:2])))
        if queries.tokens is not None:
            tokens = tokens.index_select(0, queries.tokens)
        tokens = tokens + self.dropout(self.attention_output(attended))

        # All the tries of a study are queries on that study's one set of keys.
        asked = queries.by_study.pad(self.cross_attention.query(conditional_norm(tokens, *norms[2:4])))
        seen = context.attend(asked.view(len(context.keys), -1, asked.shape[-1]))
        tokens = tokens + self.dropout(self.cross_attention.output(queries.by_study.unpad(seen)))

        return tokens + self.dropout(self.feed_forward(conditional_norm(tokens, *norms[4:6])))


class MemoryWriter(Writer):
    def __init__(self, spec: WriterSpec, backbone: Backbone) -> None:
        super().__init__(spec, backbone)
        settings = self.settings = spec.writer
        width, slots = settings.width, settings.memory_slots
        self._side = settings.grid or max(backbone.rows, backbone.columns)
        self.projection = nn.Linear(backbone.channels, width)
        self.patch_positions = learnable_embedding(
            min(backbone.rows, self._side), min(backbone.columns, self._side), width
        )
        self.encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.encoder_norm = nn.LayerNorm(width)
        self.embedding = nn.Embedding(len(spec.vocabulary), width)
        self.word_positions = nn.Buffer(_sinusoids(spec.text.token_limit, width), persistent=False)
        self.memory = RelationalMemory(slots, width, settings.heads) if slots else None
        self.conditioner = NormConditioner(NORMS_PER_LAYER * settings.decoder_layers, slots, width)
        self.decoder = nn.ModuleList(DecoderLayer(settings) for _ in range(settings.decoder_layers))
        self.decoder_norm = nn.LayerNorm(width)
        self.output = nn.Linear(width, len(spec.vocabulary))
        self.dropout = nn.Dropout(settings.dropout)
        self.guide = Guide(spec.guide, backbone, width) if spec.guide else None
        self.extras = ExtrasEncoder(spec.extras, width) if spec.extras else None
        for part in filter(None, (self.memory, self.conditioner, self.decoder)):
            tune_for_decoding(part)

    def encode(self, features: Views) -> list[Context]:
        return self.encode_with(features, self.calls(features, self.spec.decoding))

    def encode_with(self, features: Views, findings: Tensor | None) -> list[Context]:
        grid = pooled(features.data, self._side) if self.settings.grid else features.data
        tokens, mask = features.holding(self.projection(grid) + self.patch_positions).joined()
        tokens = self.dropout(tokens)
        for layer in self.encoder:
            tokens = layer(tokens, mask)
        if self.finding_classifier is not None and findings is not None:
            tokens = tokens + self.finding_classifier.prompt(findings)
        for advice in (source(features) for source in (self.guide, self.extras) if source is not None):
            tokens = torch.cat([advice, tokens], dim=1)
            mask = None if mask is None else F.pad(mask, (advice.shape[1], 0), value=True)
        patches = Patches(self.encoder_norm(tokens), mask)
        return [layer.cross_attention.context(patches) for layer in self.decoder]  # type: ignore[operator, union-attr]

    def logits(self, encoded: list[Context], reports: Reports) -> Tensor:
        return self.output(self.hidden_states(encoded, reports))

    def head(self, tokens: Tensor | None = None) -> Callable[[Tensor], Tensor]:
        if tokens is None:
            return self.output
        weight, bias = (each.index_select(0, tokens) for each in (self.output.weight, self.output.bias))
        return partial(F.linear, weight=weight, bias=bias)

    def hidden_states(self, encoded: list[Context], reports: Reports) -> Tensor:
        # The memory never sees the image, so it is computed once for each distinct prefix in the batch.
        tree = reports.tree
        words = self.embed(tree.words, tree.depths)
        memories = None
        if self.memory is not None:
            levels = [self.memory.initial()]
            for parents, level in zip(tree.parents.split(tree.widths), words.split(tree.widths), strict=True):
                levels.append(self.memory(levels[-1].index_select(0, parents), level))
            memories = torch.cat(levels[1:])

        def attend_to_words(projected: Tensor) -> Tensor:
            slots, shapes = reports.by_length
            groups = zip(slots.pad(projected).split(list(map(math.prod, shapes))), shapes, strict=True)
            each = (self_attention(own.unflatten(0, shape), self.settings.heads, causal=True) for own, shape in groups)
            return slots.unpad(torch.cat([seen.flatten(0, 1) for seen in each]))

        queries = [Queries(attend_to_words, reports.by_study)] * len(self.decoder)
        return self.decode(words, memories, tree.node_of_token, encoded, queries)

    def start(self, encoded: list[Context], studies: int, tries: int) -> CachedDecoding:
        return CachedDecoding(self, encoded, tries)

    def embed(self, words: Tensor, positions: Tensor | int) -> Tensor:
        return self.embedding(words) + self.word_positions[positions]

    def decode(
        self,
        words: Tensor,  # [prefixes, width]: the last word of each distinct prefix
        memories: Tensor | None,  # [prefixes, slots, width]
        prefix_of_token: Tensor,  # [tokens]
        contexts: Sequence[Context],
        queries: Sequence[Queries],
    ) -> Tensor:
        if memories is None:
            norms = self.conditioner.bias.clone().unbind()  # PyTorch's FLOP counter fails on a weight's views.
        else:
            norms = self.conditioner(memories).index_select(1, prefix_of_token).unbind()
        tokens = self.dropout(words.index_select(0, prefix_of_token))
        for number, (layer, *own) in enumerate(zip(self.decoder, contexts, queries, strict=True)):
            tokens = layer(tokens, norms[2 * NORMS_PER_LAYER * number :], *own)
        return self.decoder_norm(tokens)


def _sinusoids(positions: int, width: int) -> Tensor:
    angles = torch.arange(positions)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]
