"""timm's Swin, with our attention. Its own is unfused, and its float32 bias doubles the size of every score."""

from timm.models.swin_transformer import WindowAttention
from torch import Tensor, nn

from thoraxrl.agents.layers import attention, merge_heads, split_heads


class _WindowAttention(WindowAttention):
    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        """`x` is [images * windows, patches, width], and `mask` is [windows, patches, patches]."""
        query, key, value = (split_heads(part, self.num_heads) for part in self.qkv(x).chunk(3, -1))
        bias = self._get_rel_pos_bias()
        if mask is None:
            bias = bias.to(query.dtype)
        else:
            bias = (bias + mask[:, None]).to(query.dtype).repeat(len(x) // len(mask), 1, 1, 1)
        return self.proj_drop(self.proj(merge_heads(attention(query, key, value, bias))))


def use_our_attention(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is WindowAttention and module.attn_drop.p == 0:
            module.__class__ = _WindowAttention
