"""Building a network whose weights are about to be loaded. Drawing them would take longer than reading them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

DRAWS = {Tensor.uniform_, Tensor.normal_, nn.init.uniform_, nn.init.normal_, nn.init.kaiming_uniform_}
AFTER_A_DRAW = {Tensor.erfinv_, Tensor.mul_, Tensor.add_, Tensor.clamp_}  # in timm's truncated normal


_loading = ContextVar("loading", default=False)


@contextmanager
def weights_to_be_loaded() -> Iterator[None]:
    with _loading.set(True):
        yield


def blank_if_loading() -> AbstractContextManager[Any]:
    """Only for code that we know. A plug-in may keep a seeded draw where no state dict holds it."""
    return _Blank() if _loading.get() else nullcontext()


class _Blank(TorchFunctionMode):
    """Weights start at 0. A buffer may not be stored, so it is filled as usual."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        weight = args[0] if args else kwargs.get("tensor")
        if isinstance(weight, nn.Parameter) and (func in DRAWS or func in AFTER_A_DRAW):
            if func in DRAWS:
                weight.detach().zero_()
            return weight
        return func(*args, **kwargs)
