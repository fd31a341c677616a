"""The relational memory, and the layer norms that it conditions (equations 6 to 13 of the RMPT paper)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.layers import self_attention


class RelationalMemory(nn.Module):
    def __init__(self, slots: int, width: int, heads: int) -> None:
        super().__init__()
        self.slots, self.width, self.heads = slots, width, heads
        self.query_key_value = nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.word_gates = nn.Linear(width, 2 * width)
        self.memory_gates = nn.Linear(width, 2 * width, bias=False)

    def initial(self) -> Tensor:
        """[1, slots, width]. The slots share their weights, so they must start apart."""
        return torch.eye(self.slots, self.width, device=self.word_gates.weight.device)[None]

    def forward(self, memory: Tensor, word: Tensor) -> Tensor:
        """The memory `[prefixes, slots, width]` after one more word `[prefixes, width]`."""
        projected = self.query_key_value(torch.cat([memory, word[:, None]], dim=1))
        attended = memory + self_attention(projected, self.heads)[:, :-1]
        candidate = self.mlp(attended) + attended
        gates = self.word_gates(word)[:, None] + self.memory_gates(memory.tanh())
        forget_gate, input_gate = gates.sigmoid().chunk(2, -1)
        return forget_gate * memory + input_gate * candidate.tanh()


class NormConditioner(nn.Module):
    """The scale and the shift of every conditional norm, each from a two-layer MLP of its own.

    All the MLPs read the same memory, so their first layers are one matrix product and their second
    layers one batched product.
    """

    def __init__(self, norms: int, slots: int, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.tensor([1.0, 0.0]).repeat(norms)[:, None, None].repeat(1, 1, width))
        if slots:
            self.hidden = nn.Linear(slots * width, 2 * norms * width)
            self.output = nn.Parameter(torch.randn(2 * norms, width, width) * 0.1 / width**0.5)

    def forward(self, memory: Tensor) -> Tensor:
        """[2 * norms, prefixes, width]: a scale, then a shift, for each norm."""
        hidden = F.relu(self.hidden(memory.flatten(1))).unflatten(1, (len(self.bias), -1))
        return torch.baddbmm(self.bias, hidden.transpose(0, 1), self.output)


def conditional_norm(tokens: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(tokens, tokens.shape[-1:]), scale)
