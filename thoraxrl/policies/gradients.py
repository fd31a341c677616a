"""A batch's mean gradient, from those of its micro-batches and its learners."""

from collections.abc import Sequence

import torch
from torch import Tensor, distributed

Gradients = dict[Tensor, Tensor | None]


class MeanGradient:
    """Each part counts by its tokens, reports or labels. A weight that a part did not use has a gradient of 0 there."""

    def __init__(self) -> None:
        self.gradients: Gradients = {}
        self._count = 0

    def add(self, gradients: Gradients, count: int) -> None:
        self._count += count
        share = count / max(1, self._count)
        for weight, new in gradients.items():
            if (old := self.gradients.get(weight)) is None:
                self.gradients[weight] = new if new is None or share == 1 else new.mul_(share)
            else:
                self.gradients[weight] = old.mul_(1 - share) if new is None else old.lerp_(new, share)

    def over_learners(self, weights: Sequence[Tensor]) -> None:
        """Every learner must call it. They meet only here, so each may split its share as its memory allows."""
        own = [self.gradients.get(weight) for weight in weights]
        tally = torch.tensor([self._count, *(each is not None for each in own)], device=weights[0].device)
        distributed.all_reduce(tally)
        total, *users = tally.tolist()
        used = [(weight, each) for weight, each, count in zip(weights, own, users, strict=True) if count]
        if not used:
            return
        flat = torch.cat([(torch.zeros_like(weight) if each is None else each).flatten() for weight, each in used])
        distributed.all_reduce(flat.mul_(self._count / max(1, total)))
        for (weight, each), mean in zip(used, flat.split([weight.numel() for weight, _ in used]), strict=True):
            # The fused optimiser reads a gradient in its weight's own memory order.
            self.gradients[weight] = (torch.empty_like(weight) if each is None else each).copy_(mean.view(weight.shape))
