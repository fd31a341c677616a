"""A stand-in for a CUDA device, to find device mistakes on a machine without one.

Every tensor stays on the CPU, so training is real. Memory that the code puts on `cuda` is marked, says that it is
there, and may not meet unmarked memory. No CUDA kernel runs, and the CPU's autocast rules stand in for CUDA's.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
FOLLOWING_THE_FIRST = {"copy_", "view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type", "__set__"}
ANSWERS = {"device": CUDA, "is_cuda": True, "is_cpu": False}


def is_marked(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "on_gpu", False)


def _marked(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


def _tensors(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


class _Devices(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__":
            if not is_marked(arguments[0]):
                return function(*arguments)
            return ANSWERS.get(getattr(function.__self__, "__name__", None), _marked(function(*arguments)))
        if name in ("to", "cpu", "cuda", "type_as"):
            return _moved(name, *arguments, **options)
        if name == "pin_memory":
            return arguments[0]
        tensors = _tensors((arguments, options))
        on_gpu = any(map(is_marked, tensors))
        if on_gpu and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        if (device := options.get("device")) is not None:
            result = function(*arguments, **options | {"device": CPU})
            if name in ("as_tensor", "asarray") and isinstance(arguments[0], Tensor):
                return _moved("to", arguments[0], device, result.dtype)
            return _marked(result.clone() if name == "as_tensor" else result) if _is_cuda(device) else result
        if name in FOLLOWING_THE_FIRST:
            return function(*arguments, **options)
        # As on CUDA, a single number may come from the CPU, and so may an index into the GPU's memory.
        indexes = name in ("__getitem__", "__setitem__") and is_marked(arguments[0])
        checked = _tensors(arguments[2:]) if indexes else tensors
        is_copy = indexes and name == "__setitem__" and not _tensors(arguments[1])
        if on_gpu and not is_copy and any(each.ndim and not is_marked(each) for each in checked):
            raise RuntimeError(f"{name}: the tensors are on two devices.")
        result = function(*arguments, **options)
        return _marked(result) if on_gpu else result


def _is_cuda(device):
    return torch.device(device).type == "cuda"


def _moved(name, tensor, *arguments, copy=False, **options):
    if arguments and isinstance(other := arguments[0], Tensor):
        arguments = CUDA if is_marked(other) else CPU, other.dtype
    device, dtype, _, layout = torch._C._nn._parse_to(*([name] if name in ("cpu", "cuda") else arguments), **options)
    to_gpu = is_marked(tensor) if device is None else _is_cuda(device)
    copy = copy or to_gpu != is_marked(tensor)
    result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
    return _marked(result) if to_gpu else result


@contextmanager
def pretend_gpu(name="A100", capability=(8, 0)):
    autocast, scaler, step = torch.autocast, torch.amp.GradScaler, torch.optim.AdamW.step

    class Scaler(scaler):
        """It and the optimiser are PyTorch's own, and look up devices in C++."""

        def __init__(self, device, **options):
            super().__init__("cpu", **options)

        def unscale_(self, optimizer):
            with torch._C.DisableTorchFunction():
                super().unscale_(optimizer)

    def cpu_autocast(device_type, *arguments, **options):
        return autocast("cpu", *arguments, **options)

    def unwatched_step(optimizer):
        with torch._C.DisableTorchFunction():
            step(optimizer)

    with (
        patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            is_bf16_supported=lambda *_, **__: capability >= (8, 0),
            get_arch_list=lambda: ["sm_75", "sm_80", "sm_90a", "compute_120"],
            get_device_capability=lambda device=None: capability,
            get_device_name=lambda device=None: name,
        ),
        patch("torch.autocast", cpu_autocast),
        patch("torch.accelerator.is_available", lambda: False),
        patch("torch.amp.GradScaler", Scaler),
        patch.object(torch.optim.AdamW, "step", unwatched_step),
        _Devices(),
    ):
        yield
