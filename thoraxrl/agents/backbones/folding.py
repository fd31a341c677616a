"""Batch norms folded into the convolutions before them. A backbone's statistics never change, so each is only a scale
and a shift. Its weights still train, and keep their names."""

from typing import Any

from timm.models.densenet import DenseLayer
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

# Where nothing but the norm reads the convolution's output.
PAIRS: dict[type, dict[str, str]] = {
    ResNet: {"conv1": "bn1"},
    BasicBlock: {"conv1": "bn1", "conv2": "bn2", "downsample.0": "downsample.1"},
    Bottleneck: {"conv1": "bn1", "conv2": "bn2", "conv3": "bn3", "downsample.0": "downsample.1"},
    DenseLayer: {"conv1": "norm2"},
}
MOST_WEIGHTS = 2**18  # The late layers have more weights to scale than outputs.


class _FoldedConvolution(nn.Conv2d):
    followed_by: tuple[Any]  # A tuple keeps the norm from being registered twice.

    def forward(self, input: Tensor) -> Tensor:
        (norm,) = self.followed_by
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        shift = norm.bias - norm.running_mean * scale
        return self._conv_forward(input, self.weight * scale[:, None, None, None], shift)


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, input: Tensor) -> Tensor:
        for own in self.children():  # Some of timm's hold their activation.
            input = own(input)
        return input


def fold_batch_norms(model: nn.Module) -> None:
    for owner in model.modules():
        parts: Any = dict(owner.named_modules()) if type(owner) in PAIRS else {}
        for first, second in PAIRS.get(type(owner), {}).items():
            convolution, norm = parts.get(first), parts.get(second)
            is_plain = type(convolution) is nn.Conv2d and convolution.bias is None
            if is_plain and isinstance(norm, nn.BatchNorm2d) and convolution.weight.numel() <= MOST_WEIGHTS:
                convolution.__class__, norm.__class__ = _FoldedConvolution, _FoldedNorm
                convolution.followed_by = (norm,)
