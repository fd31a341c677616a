"""An image encoder, as a function from grey pixels to a grid of features."""

import hashlib
import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from thoraxrl.agents.backbones.features import Standardiser, pooled
from thoraxrl.agents.backbones.sources import create_model, describe_backbone
from thoraxrl.agents.extras import with_usual_extras
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.agents.views import Views
from thoraxrl.errors import UserError

# In larger pieces the activations leave the processor's cache, and each comes from the system as fresh pages.
PIXELS_AT_ONCE_ON_CPU = 8 * 224**2
ARCHITECTURE = {"name", "options", "fine_tune_size", "drop_stages", "grid", "in_one_row"}


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor
    cached_copy: Callable[[Tensor], Tensor] | None = None

    def __init__(self, spec: ModelSpec, load_pretrained: bool) -> None:
        super().__init__()
        self._images, self._settings, self._extras = spec.images, spec.backbone, spec.extras
        self._by_intermediates: list[nn.Module] = []
        size, smaller = spec.images.size, spec.backbone.fine_tune_size
        self._size = min(size, smaller or size)
        create = partial(create_model, spec.backbone, spec.backbone_config or describe_backbone(spec.backbone))
        self.model = create(self._size, load_pretrained)
        _train_last_weights(self.model, 0 if spec.backbone.frozen else spec.backbone.trained_share)
        self.frozen_copy = create(size, load_pretrained).requires_grad_(False) if smaller else None
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.model.pretrained_cfg[name]).view(1, -1, 1, 1))
        self.rows, self.columns, self.channels = shape = self._output_shape()
        self.trained_channels = self.channels // 2 if smaller else self.channels
        self.first_probed_channel = self.channels - self.trained_channels
        self.standardiser = Standardiser(*shape) if self._settings.standardise else None

    def forward(self, views: Views, with_copy: bool = True) -> Views:
        """Pixels, or cached features, become features `[views, rows, columns, channels]`.

        The frozen copy's channels come last.
        """
        features = self.extract(views.data, with_copy) if views.are_pixels else views.data
        views = with_usual_extras(views, self._extras)
        return views.holding(self.standardiser(features) if self.standardiser else features)

    def extract(self, pixels: Tensor, with_copy: bool = True) -> Tensor:
        """What can be cached: it does not depend on the data set."""
        features = self._in_pieces(self.model, _shrunk(pixels, self._size))
        if self.frozen_copy is None or not with_copy:
            return features
        copied = (self.cached_copy or self.copy_features)(pixels)
        return torch.cat([features, pooled(copied, features.shape[2]).to(features.dtype)], dim=-1)

    def copy_features(self, pixels: Tensor) -> Tensor:
        return self._in_pieces(self.frozen_copy, pixels)

    def _in_pieces(self, model: Any, pixels: Tensor) -> Tensor:
        pieces = math.ceil(pixels.numel() / PIXELS_AT_ONCE_ON_CPU) if pixels.is_cpu else 1
        return torch.cat([self._features(model, piece) for piece in pixels.tensor_split(min(pieces, len(pixels)))])

    def _features(self, model: Any, pixels: Tensor) -> Tensor:
        cut, features = self._settings.drop_stages > 0, self._grid(model, self._normalised(pixels))
        if cut:  # The model's last norm went with its last stage.
            features = F.layer_norm(features, features.shape[-1:])
        return pooled(features, self._settings.grid) if self._settings.grid else features

    def _grid(self, model: Any, scaled: Tensor) -> Tensor:
        """[views, rows, columns, channels]."""
        if model in self._by_intermediates:
            return model.forward_intermediates(scaled, indices=1, norm=True, intermediates_only=True)[-1].movedim(1, -1)
        features = model(scaled)[-1] if self._settings.drop_stages else model.forward_features(scaled)
        prefix = getattr(model, "num_prefix_tokens", 0)  # class tokens and registers
        if self._settings.in_one_row and isinstance(features, Tensor) and features.ndim == 3:
            return features[:, None, prefix:]
        if not _is_a_grid(features, prefix):
            # Some families give only a class token, or several sequences, or do not say which tokens are patches.
            if not hasattr(model, "forward_intermediates"):
                shape = list(features.shape[1:]) if isinstance(features, Tensor) else type(features).__name__
                raise UserError(f"The backbone '{self._settings.name}' gives {shape}, which is no grid of patches.")
            self._by_intermediates.append(model)
            return self._grid(model, scaled)
        if features.ndim == 3:
            return features[:, prefix:].unflatten(1, (math.isqrt(features.shape[1] - prefix), -1))
        return features.permute(0, 2, 3, 1) if getattr(model, "output_fmt", "NCHW") == "NCHW" else features

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self._settings.frozen)
        if self.frozen_copy is not None:
            self.frozen_copy.eval()
        # Batch statistics would make a study's result depend on its batch, and on the number of learners.
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.training = False
        return self

    @property
    def summary(self) -> str:
        return f"{self._settings.name} at {self._images.size} px"

    def fingerprint(self, copy_only: bool = False) -> str:
        """Changes with anything that changes the features of an image."""
        described = (timm.__version__, self._images, self._settings.model_dump(include=ARCHITECTURE, exclude_none=True))
        digest = hashlib.sha256(repr(described).encode())
        copied = self.frozen_copy.state_dict() if self.frozen_copy else {}
        own = {} if copy_only else self.model.state_dict()
        for tensor in (self.mean, self.std, *own.values(), *copied.values()):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:24]

    def _normalised(self, pixels: Tensor) -> Tensor:
        grey = pixels[:, None].float() / 255
        if self._images.normalise == "image":
            std, mean = torch.std_mean(grey, dim=(2, 3), keepdim=True)
            scaled = ((grey - mean) / std.clamp(min=1e-3)).expand(-1, self.mean.shape[1], -1, -1)
        else:
            scaled = (grey - self.mean) / self.std
        return scaled.contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def _output_shape(self) -> torch.Size:
        size = self._images.size
        try:
            return self.eval().extract(torch.zeros(1, size, size)).shape[1:]
        except UserError:
            raise
        except IndexError:
            raise UserError(f"backbone.drop_stages: '{self._settings.name}' has too few stages.") from None
        except (AssertionError, RuntimeError, ValueError) as error:
            sizes = f"{size} pixels" + f", or backbone.fine_tune_size={self._size}" * (self._size < size)
            raise UserError(f"'{self._settings.name}' cannot take images of {sizes}: {error}") from None


def _train_last_weights(model: nn.Module, share: float) -> None:
    weights = list(model.parameters())
    left = share * sum(weight.numel() for weight in weights)
    for weight in reversed(weights):
        weight.requires_grad_(left > 0)
        left -= weight.numel()


def _shrunk(pixels: Tensor, size: int) -> Tensor:
    return pixels if pixels.shape[-1] == size else F.adaptive_avg_pool2d(pixels.float(), size)


def _is_a_grid(features: Any, prefix: int) -> bool:
    if not isinstance(features, Tensor) or features.ndim != 3:
        return isinstance(features, Tensor) and features.ndim == 4
    patches = features.shape[1] - prefix
    return patches > 1 and math.isqrt(patches) ** 2 == patches
