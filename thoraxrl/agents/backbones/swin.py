"""timm's Swin with its own weights, and fewer copies.

timm rolls the grid, cuts it into windows and undoes both in every block. Here the patches stay in the order of the last
block's windows, and one shuffle takes them to the next block's.
"""

import math
from typing import Any

import torch
from timm.models.swin_transformer import SwinTransformerStage, window_partition
from torch import Tensor, nn

from thoraxrl.agents.layers import attention

# The early stages' activations are the largest. In pieces of this many numbers they stay in the processor's cache.
NUMBERS_AT_ONCE_ON_CPU = 650_000


class _Shuffle(torch.autograd.Function):
    """`index_select`, whose own backward pass would add into zeros."""

    @staticmethod
    def forward(ctx: Any, patches: Tensor, order: Tensor) -> Tensor:
        ctx.order = order
        return patches.index_select(1, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.index_select(1, ctx.order.argsort()), None


class _Stage(SwinTransformerStage):
    blocks: Any
    shuffles: Tensor  # [blocks + 1, patches]: into each block's order, and at last back into the grid's

    def forward(self, x: Tensor) -> Tensor:
        """`x` is [images, rows, columns, width]."""
        grid = self.downsample(x)
        biases = [_bias(block) for block in self.blocks]
        if not grid.is_cpu or torch.compiler.is_exporting():
            return self._through_blocks(grid, biases)
        pieces = grid.tensor_split(min(len(grid), math.ceil(grid.numel() / NUMBERS_AT_ONCE_ON_CPU)))
        return torch.cat([self._through_blocks(piece, biases) for piece in pieces])

    def _through_blocks(self, grid: Tensor, biases: list[Tensor]) -> Tensor:
        patches = grid.flatten(1, 2)
        for block, bias, order in zip(self.blocks, biases, self.shuffles, strict=False):
            patches = _Shuffle.apply(patches, order)
            patches = patches + block.drop_path1(_attend(block.attn, block.norm1(patches), bias))
            patches = patches + block.drop_path2(block.mlp(block.norm2(patches)))
        return _Shuffle.apply(patches, self.shuffles[-1]).view_as(grid)


def _bias(block: Any) -> Tensor:
    """[1, windows * heads, patches, patches]."""
    windows = math.prod(block.input_resolution) // block.window_area
    bias = block.attn._get_rel_pos_bias().expand(windows, -1, -1, -1)
    return (bias if block.attn_mask is None else bias + block.attn_mask[:, None]).flatten(0, 1)[None]


def _attend(layer: Any, patches: Tensor, bias: Tensor) -> Tensor:
    projected = layer.qkv(patches).unflatten(2, (3, layer.num_heads, -1)).unflatten(1, (-1, layer.window_area))
    query, key, value = (part.transpose(2, 3).flatten(1, 2) for part in projected.unbind(3))
    seen = attention(query, key, value, bias).unflatten(1, (-1, layer.num_heads))
    return layer.proj_drop(layer.proj(seen.transpose(2, 3).flatten(3).flatten(1, 2)))


def _shuffles(stage: Any) -> Tensor:
    grid = torch.arange(math.prod(stage.output_resolution)).view(1, *stage.output_resolution, 1)
    orders = [
        window_partition(grid.roll([-shift for shift in block.shift_size], (1, 2)), block.window_size).flatten()
        for block in stage.blocks
    ]
    pairs = zip([grid.flatten(), *orders], [*orders, grid.flatten()], strict=True)
    return torch.stack([before.argsort()[after] for before, after in pairs])


def _has_whole_windows(block: Any) -> bool:
    fits = all(side % window == 0 for side, window in zip(block.input_resolution, block.window_size, strict=True))
    return fits and not block.dynamic_mask and block.attn.attn_drop.p == 0


def shuffle_once_per_block(model: nn.Module) -> None:
    """A stage that needs padding, or takes any size, stays timm's."""
    for module in model.modules():
        if type(module) is SwinTransformerStage and all(map(_has_whole_windows, module.blocks)):
            module.__class__ = _Stage
            module.register_buffer("shuffles", _shuffles(module), persistent=False)
