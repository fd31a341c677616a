"""transformers' vision models and users' own modules, behind the little of timm's interface that a backbone needs."""

from typing import Any

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from thoraxrl import plugins
from thoraxrl.agents import hugging_face
from thoraxrl.agents.settings import BackboneSettings
from thoraxrl.errors import UserError


class TransformersEncoder(nn.Module):
    """Dropping a stage of a plain ViT, such as DINOv2 or RAD-DINO, drops one layer."""

    def __init__(self, pretrained: str | None, described: dict[str, Any], settings: BackboneSettings) -> None:
        super().__init__()
        config, self._drop_stages = described["config"], settings.drop_stages
        model = hugging_face.untrained("AutoModel", config | settings.options)
        if pretrained:
            model = hugging_face.pretrained("AutoModel", pretrained, config=model.config, dtype=model.dtype)
        self.model = getattr(model, "vision_model", model)  # CLIP and its like hold a text encoder too.
        self.pretrained_cfg, takes = described["preprocessing"], plugins.parameters_of(self.model.forward)
        if "pixel_values" not in takes:
            raise UserError(f"The backbone '{settings.name}' is no vision model.")
        self._options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        if hasattr(self.model.config, "mask_ratio"):
            raise UserError(f"The backbone '{settings.name}' shuffles its patches, so they make no grid.")

    @staticmethod
    def describe(name: str) -> dict[str, Any]:
        config, processor = hugging_face.config_of(name), hugging_face.pretrained("AutoImageProcessor", name)
        normalises = getattr(processor, "do_normalize", False)
        mean, std = (list(processor.image_mean), list(processor.image_std)) if normalises else ([0.0] * 3, [1.0] * 3)
        return {"config": config, "preprocessing": {"mean": mean, "std": std}}

    def forward(self, pixels: Tensor) -> list[Tensor]:
        outputs = self.model(pixel_values=pixels, output_hidden_states=True, **self._options)
        # Swin's plain hidden states are taken after each stage has been merged for the next.
        states = getattr(outputs, "reshaped_hidden_states", None)
        states = outputs.hidden_states if states is None else states[:-1]
        return [self._patches(states[-1 - self._drop_stages], pixels)]

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self._patches(self.model(pixel_values=pixels, **self._options).last_hidden_state, pixels)

    def _patches(self, features: Tensor, pixels: Tensor) -> Tensor:
        """Without the class tokens and the registers, which come first."""
        size = getattr(self.model.config, "patch_size", None)
        if features.ndim == 3 and isinstance(size, int):
            return features[:, -((pixels.shape[-1] // size) ** 2) :]
        return features


class OwnEncoder(nn.Module):
    """`module` takes normalised pixels [views, 3, size, size], and returns [views, channels, rows, columns], or a list
    of such maps, one for each stage. Its attributes `mean` and `std` say how to normalise, if not as for ImageNet."""

    def __init__(self, name: str, module: nn.Module, drop_stages: int) -> None:
        super().__init__()
        self.module, self._name, self._drop_stages = module, name, drop_stages
        usual = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        self.pretrained_cfg = {key: list(map(float, getattr(module, key, value))) for key, value in usual.items()}

    def forward(self, pixels: Tensor) -> list[Tensor]:
        maps = self.module(pixels)
        maps = list(maps) if isinstance(maps, list | tuple) else [maps]
        if len(maps) <= self._drop_stages:
            raise UserError(f"'{self._name}' gives {len(maps)} maps, so set backbone.drop_stages={len(maps) - 1}.")
        return [maps[-1 - self._drop_stages]]

    def forward_features(self, pixels: Tensor) -> Tensor:
        return self(pixels)[0]
