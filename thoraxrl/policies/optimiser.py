"""AdamW, with the rates of whichever stage is running."""

import torch
from torch import Tensor, nn

from thoraxrl.recipes.settings import Stage

# At PyTorch's 1e-8, a gradient that is only rounding error still moves its weight by a good part of the rate.
EPSILON = 1e-6


class StageOptimiser:
    def __init__(self, network: nn.Module) -> None:
        self._named = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        self.parameters = list(self._named.values())
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, weight in self._named.items():
            decays = weight.ndim > 1 and "bias" not in name
            groups.setdefault((name.startswith("backbone."), decays), []).append(weight)
        self.adam = torch.optim.AdamW(
            [{"params": weights, "backbone": kind[0], "decays": kind[1]} for kind, weights in groups.items()],
            eps=EPSILON,
            fused=True,
        )
        self._clip: float | None = None
        self._norm = torch.zeros(())

    def prepare(self, stage: Stage, update: int, updates: int) -> None:
        """The rates come from the recipe at each update, so a restored run obeys its new recipe at once."""
        self.adam.zero_grad()  # Now, so that they are not still held while the activations peak.
        if update == 0:
            self.adam.state.clear()  # The moments of another loss are on another scale.
        rate, self._clip = stage.rate(update, updates), stage.gradient_clip
        for group in self.adam.param_groups:
            group["lr"] = rate * (stage.backbone_factor if group["backbone"] else 1)
            group["weight_decay"] = stage.weight_decay * group["decays"]

    def measure_gradients(self) -> float:
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        self._norm = nn.utils.get_total_norm(gradients, foreach=True)
        return self._norm.item()

    def clip_gradients(self) -> None:
        if self._clip is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self._clip, self._norm, foreach=True)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{moment}": value
            for name, weight in self._named.items()
            for moment, value in self.adam.state.get(weight, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self.adam.state.clear()
        for key, value in state.items():
            name, _, moment = key.rpartition("/")
            weight = self._named[name]
            # The fused step reads the moments in the weight's own memory order, channels-last included.
            restored = value.to(weight.device, copy=True) if moment == "step" else torch.empty_like(weight).copy_(value)
            self.adam.state[weight][moment] = restored
