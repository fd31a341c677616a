"""Where the networks run, and in what precision."""

import ctypes
import platform
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import torch

from thoraxrl.agents.settings import Device, Precision
from thoraxrl.errors import TrainingError, UserError, first_line

SMALLER_MODEL = "Lower images.size, choose a smaller backbone.name, or set backbone.frozen=true."
# Blocks of up to 32 MiB come from the heap, which keeps up to 2 GiB free. Larger ones would fragment it.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MALLOC_OPTIONS = {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**31 - 1}


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: Device | torch.device = "auto", precision: Precision = "auto") -> Self:
        """By default CUDA when present, and the smallest type that the hardware multiplies natively."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if (chosen := torch.device(device)).type == "cuda":
            require_usable_gpu(chosen)
        else:
            keep_freed_memory()
        return cls(chosen, _native_type(chosen) if precision == "auto" else getattr(torch, precision))

    def in_step_with(self, learners: Sequence[Compute]) -> Compute:
        """One type for all of them. A gradient that is scaled for float16 cannot be added to one that is not."""
        if len({each.dtype for each in learners}) == 1:
            return self
        return Compute(
            self.device, torch.float16 if all(each.device.type == "cuda" for each in learners) else torch.float32
        )

    def autocast(self) -> torch.autocast:
        """Never nest one around both a pass without gradients and one with: they would share cast weights."""
        half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if half else None, enabled=half)

    def __str__(self) -> str:
        return f"{self.device.type}, {str(self.dtype).removeprefix('torch.')}"


@contextmanager
def casts_kept(network: torch.nn.Module) -> Iterator[None]:
    """For many passes without gradients. Autocast would cast a frozen weight, as under LoRA, again in each of them."""
    weights = [weight for weight in network.parameters() if not weight.requires_grad and weight.is_floating_point()]
    frozen = [weight.requires_grad_() for weight in weights if torch.is_autocast_enabled(weight.device.type)]
    try:
        yield
    finally:
        for weight in frozen:
            weight.requires_grad_(False)


def keep_freed_memory() -> None:
    """glibc gives each layer's activations back to the system, and then has their pages cleared again for the next."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in MALLOC_OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, value)


def require_usable_gpu(device: torch.device | None = None) -> None:
    if not torch.cuda.is_available():
        raise UserError("A GPU was asked for, and PyTorch finds none on this machine. Check `nvidia-smi`.")
    built_for = [int(found[1]) for name in torch.cuda.get_arch_list() if (found := re.match(r"sm_(\d+)", name))]
    major, minor = torch.cuda.get_device_capability(device)
    if built_for and 10 * major + minor < min(built_for):
        raise UserError(
            f"This build of PyTorch has no kernels for the {torch.cuda.get_device_name(device)}, whose compute "
            f"capability is {major}.{minor}: it needs {min(built_for) / 10} or more. Install torch and torchvision "
            "built for CUDA 12.6, as pytorch.org/get-started shows. To use the CPU, set CUDA_VISIBLE_DEVICES=''."
        )


@contextmanager
def explaining_memory(advice: str = SMALLER_MODEL) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise TrainingError(f"The GPU ran out of memory. {advice}\n{first_line(error)[:300]}") from None


def _native_type(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
