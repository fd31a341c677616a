"""AdamW, with the rates of whichever stage is running."""

import torch
from torch import Tensor, nn

from thoraxrl.agents.compute import Compute
from thoraxrl.recipes.settings import Stage

# At PyTorch's 1e-8, a gradient that is only rounding error still moves its weight by a good part of the rate.
EPSILON = 1e-6
LOSS_SCALE = "loss scale"


class StageOptimiser:
    def __init__(self, network: nn.Module, compute: Compute) -> None:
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
        # In float16, small gradients would round to 0.
        self.scaler = torch.amp.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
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
        self.scaler.unscale_(self.adam)
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        self._norm = nn.utils.get_total_norm(gradients, foreach=True)
        return self._norm.item()

    def clip_gradients(self) -> None:
        if self._clip is not None:
            nn.utils.clip_grads_with_norm_(self.parameters, self._clip, self._norm, foreach=True)

    def step(self) -> None:
        """Where scaled gradients overflowed, it only lowers the scale."""
        self.scaler.step(self.adam)
        self.scaler.update()

    def state(self) -> dict[str, Tensor]:
        scale = {f"{LOSS_SCALE}/{name}": torch.tensor(value) for name, value in self.scaler.state_dict().items()}
        return scale | {
            f"{name}/{moment}": value
            for name, weight in self._named.items()
            for moment, value in self.adam.state.get(weight, {}).items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        self.adam.state.clear()
        if scale := {key.partition("/")[2]: value.item() for key, value in state.items() if key.startswith(LOSS_SCALE)}:
            self.scaler.load_state_dict(scale)
        for key, value in state.items():
            name, _, moment = key.rpartition("/")
            if name == LOSS_SCALE:
                continue
            weight = self._named[name]
            # The fused step reads the moments in the weight's own memory order, channels-last included.
            restored = value.to(weight.device, copy=True) if moment == "step" else torch.empty_like(weight).copy_(value)
            self.adam.state[weight][moment] = restored
