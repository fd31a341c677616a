"""Where the networks run, and in what precision."""

from dataclasses import dataclass
from typing import Self

import torch

from thoraxrl.agents.settings import Device, Precision
from thoraxrl.errors import UserError


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: Device | torch.device = "auto", precision: Precision = "auto") -> Self:
        """By default CUDA when present, and bfloat16 where the hardware multiplies it natively."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        chosen = torch.device(device)
        if chosen.type == "cuda" and not torch.cuda.is_available():
            raise UserError("hardware.device is 'cuda', and PyTorch finds no GPU on this machine.")
        half = precision == "bfloat16" or (precision == "auto" and _has_bfloat16(chosen))
        return cls(chosen, torch.bfloat16 if half else torch.float32)

    def autocast(self) -> torch.autocast:
        """Never nest one around both a pass without gradients and one with: they would share cast weights."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def __str__(self) -> str:
        return f"{self.device.type}, {str(self.dtype).removeprefix('torch.')}"


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
