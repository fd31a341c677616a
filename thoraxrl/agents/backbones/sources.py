"""From a backbone's name to its network: timm's, one on a hub or in a folder, transformers', or a user's own."""

import json
from pathlib import Path
from typing import Any

import timm
import torch
from timm.models import load_model_config_from_hf, load_state_dict
from timm.models._hub import load_model_config_from_path
from torch import nn

from thoraxrl import plugins
from thoraxrl.agents.backbones.adapters import OwnEncoder, TransformersEncoder
from thoraxrl.agents.backbones.folding import fold_batch_norms
from thoraxrl.agents.backbones.googlenet import GoogLeNet
from thoraxrl.agents.backbones.swin import shuffle_once_per_block
from thoraxrl.agents.blank_weights import blank_if_loading
from thoraxrl.agents.settings import BackboneSettings
from thoraxrl.errors import UserError, first_line, suggest
from thoraxrl.stores.mirror import fetched

TIMM_SOURCES: dict[str, Any] = {"hf-hub": load_model_config_from_hf, "local-dir": load_model_config_from_path}
PREPROCESSING = ("mean", "std", "input_size", "fixed_input_size")


def describe_backbone(settings: BackboneSettings) -> dict[str, Any] | None:
    """What only a hub or a folder knows of it."""
    source, _, place = settings.name.partition(":")
    if source == "transformers":
        return TransformersEncoder.describe(place)
    if source not in TIMM_SOURCES:
        return None
    try:
        config, architecture, arguments = TIMM_SOURCES[source](Path(place) if source == "local-dir" else place)
    except Exception as error:
        hint = f" If it is no timm model, name it transformers:{place}."
        raise UserError(f"The backbone '{settings.name}' cannot be read: {first_line(error)}.{hint}") from None
    kept = {key: config[key] for key in PREPROCESSING if key in config}
    return json.loads(json.dumps({"architecture": architecture, "arguments": arguments, "preprocessing": kept}))


def create_model(settings: BackboneSettings, config: dict[str, Any] | None, size: int, load_pretrained: bool) -> Any:
    """It has timm's `pretrained_cfg` and `forward_features`. With stages dropped, it is called for a list of maps."""
    name, config = settings.name, config or describe_backbone(settings)
    pretrained = load_pretrained and (settings.pretrained or settings.weights is not None)
    if pretrained and settings.weights:
        if not (file := fetched(settings.weights)).is_file():
            raise UserError(f"backbone.weights: {settings.weights} does not exist.")
        settings = settings.model_copy(update={"weights": str(file)})
    try:
        model = _build(settings, config, size, pretrained)
    except UserError:
        raise
    except IndexError:
        raise UserError(f"backbone.drop_stages: '{name}' has too few stages to drop {settings.drop_stages}.") from None
    except Exception as error:
        if not pretrained or isinstance(error, TypeError):
            raise UserError(f"The backbone '{name}' cannot be built: {first_line(error)}") from None
        raise UserError(
            f"The pretrained weights of '{name}' could not be loaded from "
            f"{settings.weights or 'the internet'}: {first_line(error)}\n"
            "Fetch them on a machine that can, and name the file with --set backbone.weights=FILE."
        ) from None
    return model.to(memory_format=torch.channels_last)


def _build(settings: BackboneSettings, config: dict[str, Any] | None, size: int, pretrained: bool) -> nn.Module:
    name, (source, colon, place) = settings.name, settings.name.partition(":")
    if name == "googlenet":
        return GoogLeNet(pretrained, settings.weights, settings.drop_stages, **settings.options)
    if source == "transformers" and config:
        if settings.weights:
            raise UserError("For a transformers backbone, name its folder as transformers:FOLDER, and not its weights.")
        return TransformersEncoder(place if pretrained else None, config, settings)
    if source in TIMM_SOURCES or (not colon and timm.is_model(name)):
        return _from_timm(settings, config or {}, size, pretrained)
    if not colon and name not in plugins.installed("backbones"):
        raise UserError(f"timm has no model '{name}'. {_nearest_model(name)}")
    own = plugins.construct(name, plugins.find("backbones", name, nn.Module), options=settings.options)
    if pretrained and settings.weights:
        own.load_state_dict(load_state_dict(settings.weights))
    return OwnEncoder(name, own, settings.drop_stages)


def _from_timm(settings: BackboneSettings, config: dict[str, Any], size: int, pretrained: bool) -> nn.Module:
    """A stored model is rebuilt from its `config`, so that it needs neither the hub nor the folder."""
    architecture = config.get("architecture", settings.name)
    if not timm.is_model(architecture) or ":" in architecture:
        raise UserError(f"timm has no model '{architecture}'.")
    overlay = {key: value for key, value in config.get("preprocessing", {}).items() if key in PREPROCESSING}
    options = {**config.get("arguments", {}), **settings.options, "num_classes": 0}
    if overlay.get("fixed_input_size", getattr(timm.get_pretrained_cfg(architecture), "fixed_input_size", False)):
        options["img_size"] = settings.options.get("img_size", size)
    if settings.drop_stages:
        options |= {"features_only": True, "out_indices": (-1 - settings.drop_stages,)}
    if pretrained and settings.weights:
        overlay["file"] = settings.weights
    name = settings.name if pretrained and not settings.weights else architecture
    options.setdefault("pretrained_cfg_overlay", overlay)
    with blank_if_loading():
        model = timm.create_model(name, pretrained=pretrained, **options)
    shuffle_once_per_block(model)
    fold_batch_norms(model)
    for unused in ("head", "pre_logits"):  # VGG's classifier alone has 120 million weights
        if hasattr(model, unused):
            setattr(model, unused, nn.Identity())
    return model


def _nearest_model(name: str) -> str:
    if "/" in name:
        return f"For one on the hub, write hf-hub:{name} or transformers:{name}."
    hint = suggest(name.partition(".")[0], timm.list_models())
    return hint if hint.startswith("Did") else "timm.list_models() names them all."
