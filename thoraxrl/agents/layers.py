"""Pieces that the writer and the classifier share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.settings import TransformerSettings
from thoraxrl.agents.views import Patches

FEW_QUERIES = 8


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """[batch, length, width] to [batch, heads, length, width / heads]."""
    return tokens.unflatten(-1, (heads, -1)).transpose(-3, -2)


def merge_heads(tokens: Tensor) -> Tensor:
    return tokens.transpose(-3, -2).flatten(-2)


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, causal: bool = False) -> Tensor:
    """Fused, except where the CPU's bfloat16 kernel is the slow way. `bias` is added to the scores."""
    fused = F.scaled_dot_product_attention
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return fused(query, key, value, bias if bias is None else bias.to(query.dtype), is_causal=causal)
    if query.shape[-2] <= FEW_QUERIES:  # For so few it spends its time repacking the keys.
        with torch.autocast("cpu", enabled=False):
            return attention(query.float(), key.float(), value.float(), bias, causal)
    scores = _scores(query, key)  # Its backward pass takes five times as long as that of these products.
    if causal:
        bias = scores.new_full(scores.shape[-2:], -torch.inf).triu(1)
    return (scores if bias is None else scores.add_(bias)).softmax(-1) @ value


def padding_bias(mask: Tensor | None) -> Tensor | None:
    """From [batch, keys], true for real keys."""
    return None if mask is None else torch.where(mask[:, None, None], 0.0, -torch.inf)


def _scores(query: Tensor, key: Tensor) -> Tensor:
    return (query * query.shape[-1] ** -0.5) @ key.mT


def self_attention(projected: Tensor, heads: int, mask: Tensor | None = None, causal: bool = False) -> Tensor:
    """`projected` holds the queries, keys and values side by side."""
    query, key, value = (split_heads(part, heads) for part in projected.chunk(3, -1))
    return merge_heads(attention(query, key, value, padding_bias(mask), causal))


def feed_forward(settings: TransformerSettings) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(settings.width, settings.feed_forward), nn.ReLU(), nn.Linear(settings.feed_forward, settings.width)
    )


def learnable_embedding(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * 0.02)


class Context(NamedTuple):
    """The keys and values of a study's patches, projected once however many queries follow."""

    keys: Tensor
    values: Tensor
    mask: Tensor | None

    def attend(self, queries: Tensor) -> Tensor:
        """`queries` is [studies, any number, width]."""
        queries = split_heads(queries, self.keys.shape[1])
        return merge_heads(attention(queries, self.keys, self.values, padding_bias(self.mask)))

    def weights(self, queries: Tensor) -> Tensor:
        """[studies, heads, queries, patches], for studies with no padding. Fused attention does not give them."""
        return _scores(split_heads(queries, self.keys.shape[1]), self.keys).softmax(-1)


class CrossAttention(nn.Module):
    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.query = nn.Linear(settings.width, settings.width)
        self.key_value = nn.Linear(settings.width, 2 * settings.width)
        self.output = nn.Linear(settings.width, settings.width)

    def context(self, patches: Patches) -> Context:
        keys, values = (split_heads(part, self.heads) for part in self.key_value(patches.tokens).chunk(2, -1))
        return Context(keys, values, patches.mask)
