"""timm imports torchvision, which imports PyTorch's whole compiler for one function. That is a third of `predict`."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

COMPILER_UTILITIES = "torch._dynamo.utils"


class _StandIn(ModuleType):
    @staticmethod
    def is_compile_supported(device_type: str) -> bool:
        return import_module(COMPILER_UTILITIES).is_compile_supported(device_type)

    def __getattr__(self, name: str) -> Any:
        """Another release of torchvision may want more of it."""
        if name.startswith("__"):
            raise AttributeError(name)
        sys.modules.pop(COMPILER_UTILITIES, None)
        return getattr(import_module(COMPILER_UTILITIES), name)


def import_torchvision() -> None:
    import_module("torch")
    stand_in = _StandIn(COMPILER_UTILITIES)
    sys.modules.setdefault(COMPILER_UTILITIES, stand_in)
    try:
        import_module("torchvision")
    finally:
        if sys.modules.get(COMPILER_UTILITIES) is stand_in:
            del sys.modules[COMPILER_UTILITIES]
