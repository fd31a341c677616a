"""Any timm model, as a function from grey pixels to a grid of features."""

import hashlib
import math
from pathlib import Path
from typing import Any, Self

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from thoraxrl.agents.backbones.features import Standardiser, pooled
from thoraxrl.agents.backbones.googlenet import GoogLeNet
from thoraxrl.agents.backbones.swin import use_our_attention
from thoraxrl.agents.settings import BackboneSettings, ModelSpec
from thoraxrl.agents.views import Views
from thoraxrl.errors import UserError, suggest

# In larger pieces the activations leave the processor's cache, and each comes from the system as fresh pages.
PIXELS_AT_ONCE_ON_CPU = 8 * 224**2
ARCHITECTURE = {"name", "options", "fine_tune_size", "drop_stages", "grid"}


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: ModelSpec, load_pretrained: bool) -> None:
        super().__init__()
        self._images, self._settings = spec.images, spec.backbone
        size, smaller = spec.images.size, spec.backbone.fine_tune_size
        self._size = min(size, smaller or size)
        self.model = _create_model(spec.backbone, self._size, load_pretrained).requires_grad_(not spec.backbone.frozen)
        self.frozen_copy = (
            _create_model(spec.backbone, size, load_pretrained).requires_grad_(False) if smaller else None
        )
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.model.pretrained_cfg[name]).view(1, -1, 1, 1))
        self.rows, self.columns, self.channels = shape = self._output_shape()
        self.trained_channels = self.channels // 2 if smaller else self.channels
        self.standardiser = Standardiser(*shape) if self._settings.standardise else None

    def forward(self, views: Views, with_copy: bool = True) -> Views:
        """Pixels, or cached features, become features `[views, rows, columns, channels]`.

        The frozen copy's channels come last.
        """
        features = self.extract(views.data, with_copy) if views.are_pixels else views.data
        return views.holding(self.standardiser(features) if self.standardiser else features)

    def extract(self, pixels: Tensor, with_copy: bool = True) -> Tensor:
        """What can be cached: it does not depend on the data set."""
        features = self._in_pieces(self.model, _shrunk(pixels, self._size))
        if self.frozen_copy is None or not with_copy:
            return features
        return torch.cat([features, pooled(self._in_pieces(self.frozen_copy, pixels), features.shape[2])], dim=-1)

    def _in_pieces(self, model: Any, pixels: Tensor) -> Tensor:
        pieces = math.ceil(pixels.numel() / PIXELS_AT_ONCE_ON_CPU) if pixels.is_cpu else 1
        return torch.cat([self._features(model, piece) for piece in pixels.tensor_split(min(pieces, len(pixels)))])

    def _features(self, model: Any, pixels: Tensor) -> Tensor:
        scaled, cut = self._normalised(pixels), self._settings.drop_stages > 0
        features = model(scaled)[-1] if cut else model.forward_features(scaled)
        if features.ndim == 3:  # a sequence, perhaps led by class tokens
            features = features[:, getattr(model, "num_prefix_tokens", 0) :]
            side = math.isqrt(features.shape[1])
            features = features.unflatten(1, (side, side) if side**2 == features.shape[1] else (1, -1))
        elif getattr(model, "output_fmt", "NCHW") == "NCHW":
            features = features.permute(0, 2, 3, 1)
        if cut:  # The model's last norm went with its last stage.
            features = F.layer_norm(features, features.shape[-1:])
        return pooled(features, self._settings.grid) if self._settings.grid else features

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self._settings.frozen)
        if self.frozen_copy is not None:
            self.frozen_copy.eval()
        # Batch statistics would make a study's result depend on its batch, and on the number of learners.
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.training = False
        return self

    def fingerprint(self) -> str:
        """Changes with anything that changes the features of an image."""
        described = (timm.__version__, self._images, self._settings.model_dump(include=ARCHITECTURE, exclude_none=True))
        digest = hashlib.sha256(repr(described).encode())
        copied = self.frozen_copy.state_dict() if self.frozen_copy else {}
        for tensor in (self.mean, self.std, *self.model.state_dict().values(), *copied.values()):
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
        except (AssertionError, RuntimeError) as error:
            sizes = f"{size} pixels" + f", or backbone.fine_tune_size={self._size}" * (self._size < size)
            raise UserError(f"'{self._settings.name}' cannot take images of {sizes}: {error}") from None


def _shrunk(pixels: Tensor, size: int) -> Tensor:
    return pixels if pixels.shape[-1] == size else F.adaptive_avg_pool2d(pixels.float(), size)


def _create_model(settings: BackboneSettings, size: int, load_pretrained: bool) -> Any:
    name, options = settings.name, dict(settings.options)
    if not (timm.is_model(name) or name == "googlenet"):
        raise UserError(f"timm has no model '{name}'. {_nearest_model(name)}")
    pretrained = load_pretrained and (settings.pretrained or settings.weights is not None)
    if pretrained and settings.weights:
        if not Path(settings.weights).is_file():
            raise UserError(f"backbone.weights: {settings.weights} does not exist.")
        options["pretrained_cfg_overlay"] = {"file": settings.weights}
    try:
        if name == "googlenet":
            return GoogLeNet(pretrained, settings.weights, settings.drop_stages, **settings.options)
        if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
            options.setdefault("img_size", size)
        if settings.drop_stages:
            options |= {"features_only": True, "out_indices": (-1 - settings.drop_stages,)}
        model = timm.create_model(name, pretrained=pretrained, num_classes=0, **options)
    except IndexError:
        raise UserError(f"backbone.drop_stages: '{name}' has too few stages to drop {settings.drop_stages}.") from None
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        if not pretrained or isinstance(error, TypeError):
            raise UserError(f"The backbone '{name}' cannot be built: {cause}") from None
        raise UserError(
            f"The pretrained weights of '{name}' could not be loaded from "
            f"{settings.weights or 'the internet'}: {cause}\n"
            "Fetch them on a machine that can, and name the file with --set backbone.weights=FILE."
        ) from None
    use_our_attention(model)
    for unused in ("head", "pre_logits"):  # VGG's classifier alone has 120 million weights
        if hasattr(model, unused):
            setattr(model, unused, nn.Identity())
    return model.to(memory_format=torch.channels_last)


def _nearest_model(name: str) -> str:
    hint = suggest(name.partition(".")[0], timm.list_models())
    return hint if hint.startswith("Did") else "timm.list_models() names them all."
