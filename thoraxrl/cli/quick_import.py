"""Importing timm without PyTorch's compiler, which takes a third of `predict`'s time and is not used.

timm and torchvision each take a few functions from it. They are given stand-ins, which import it at their first use.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

DEFERRED = {
    "torch._dynamo.utils": ["is_compile_supported"],
    "torch.nn.attention.flex_attention": ["BlockMask", "create_block_mask", "flex_attention"],
    "torch.nn.attention.varlen": ["varlen_attn"],
}


class _Deferred:
    def __init__(self, module: str, name: str) -> None:
        self._real = lambda: getattr(import_module(module), name)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._real()(*arguments, **options)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, self._real())


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        """Another release may want more of the module."""
        if name.startswith("__"):
            raise AttributeError(name)
        _remove_stand_ins()
        return getattr(import_module(self.__name__), name)


def _remove_stand_ins() -> None:
    for module in DEFERRED:
        if isinstance(sys.modules.get(module), _StandIn):
            del sys.modules[module]


def import_timm() -> None:
    compiler: Any = import_module("torch").compiler
    for module in DEFERRED.keys() - sys.modules.keys():
        sys.modules[module] = _StandIn(module)
        vars(sys.modules[module]).update({name: _Deferred(module, name) for name in DEFERRED[module]})
    disable, compiler.disable = compiler.disable, lambda function: function  # It marks what is never to be compiled.
    try:
        import_module("timm")
    finally:
        compiler.disable = disable
        _remove_stand_ins()
