"""Pieces that the writer and the classifier share."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.settings import TransformerSettings
from thoraxrl.agents.views import Patches

FEW_QUERIES = 8
FEW_ROWS, MANY_WEIGHTS, COLUMNS_IN_A_BLOCK = 128, 2**17, 64


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`F.linear`, up to twice as quick for the few rows of a decoding step on a CPU.

    One large product spends its time repacking the weights. A batch of narrow ones reads them where they are.
    """
    outputs, width = weight.shape
    if (
        not width < inputs.numel() <= FEW_ROWS * width
        or weight.numel() < MANY_WEIGHTS
        or outputs % COLUMNS_IN_A_BLOCK
        or not inputs.is_cpu
        or torch.is_autocast_enabled("cpu")
        or (torch.is_grad_enabled() and (inputs.requires_grad or weight.requires_grad))
    ):
        return F.linear(inputs, weight, bias)
    blocks = weight.unflatten(0, (-1, COLUMNS_IN_A_BLOCK)).mT
    products = torch.bmm(inputs.reshape(1, -1, width).expand(len(blocks), -1, -1), blocks)
    result = products.transpose(0, 1).reshape(*inputs.shape[:-1], outputs)
    return result if bias is None else result.add_(bias)


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def tune_for_decoding(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Linear and module.weight.numel() >= MANY_WEIGHTS:
            module.__class__ = _Linear


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """[batch, length, width] to [batch, heads, length, width / heads]."""
    return tokens.unflatten(-1, (heads, -1)).transpose(-3, -2)


def merge_heads(tokens: Tensor) -> Tensor:
    return tokens.transpose(-3, -2).flatten(-2)


def attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, causal: bool = False) -> Tensor:
    """Fused, except where the CPU's kernel is the slow way. `bias` is added to the scores."""
    bias, is_half = None if bias is None else bias.to(query.dtype), query.dtype == torch.bfloat16
    if not (query.is_cpu and (is_half or (bias is not None and bias.requires_grad))):
        return F.scaled_dot_product_attention(query, key, value, bias, is_causal=causal)
    if is_half and query.shape[-2] <= FEW_QUERIES:  # For so few it spends its time repacking the keys.
        with torch.autocast("cpu", enabled=False):
            return attention(query.float(), key.float(), value.float(), bias, causal)
    # It has no gradient for a bias, and in bfloat16 its backward pass takes five times as long as these products'.
    scores = _scores(query, key)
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

    def of_studies(self, index: Tensor) -> Context:
        return Context(self.keys[index], self.values[index], None if self.mask is None else self.mask[index])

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
