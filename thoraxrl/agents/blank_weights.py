"""Building a network whose weights are about to be loaded. Drawing them would take longer than reading them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

DRAWS = {Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}
AFTER_A_DRAW = {Tensor.erfinv_, Tensor.mul_, Tensor.add_, Tensor.clamp_}  # in timm's truncated normal


class WithoutRandomWeights(TorchFunctionMode):
    """They start at 0. A buffer may not be stored, so it is filled as usual."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        weight = args[0] if args else kwargs.get("tensor")
        if isinstance(weight, nn.Parameter) and (func in DRAWS or func in AFTER_A_DRAW):
            if func in DRAWS:
                weight.detach().zero_()
            return weight
        return func(*args, **kwargs)
