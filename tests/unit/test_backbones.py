"""Backbones from every source give a grid of their patches."""

import json
import shutil

import pytest
import timm
import torch
from pretrained import cached
from timm.models import save_for_hf

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.backbones.sources import describe_backbone
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.errors import UserError
from thoraxrl.storage.yaml_files import read_stored_settings

SMALL_SIZES = ("test", "atto", "femto", "pico", "nano", "xxs", "tiny", "_ti", "_t_", "mini", "small", "_b0", "18", "_s")
# MobileNetV5 ends in a mix of stages, Gemma cannot name its last, and SelecSLS calls its last the head, which goes.
OWN_SIDES = {"mobilenetv5": 16, "gemma4_vit": 48, "selecsls": 14}


def spec_of(name, size=64, **backbone):
    spec = ModelSpec.parse({"images": {"size": size}, "backbone": {"name": name, **backbone}})
    return spec.model_copy(update={"backbone_config": describe_backbone(spec.backbone)})


def smallest(family):
    names = timm.list_models(module=family)
    return min(names, key=lambda name: (not any(size in name for size in SMALL_SIZES), len(name), name))


@pytest.mark.parametrize("name", [*map(smallest, timm.list_modules()), "coat_lite_tiny", "pit_ti_distilled_224"])
@pytest.mark.slow
def test_every_family_of_timm_gives_the_grid_of_its_last_stage(name):
    with torch.device("meta"):  # It has shapes and no values.
        size = getattr(timm.get_pretrained_cfg(name), "input_size", [224])[-1]
        backbone = Backbone(spec_of(name, size), load_pretrained=False)
        model, family = backbone.model, type(backbone.model).__module__.rpartition(".")[2]
        if family in OWN_SIDES:
            side = OWN_SIDES[family]
        else:
            (last,) = model.forward_intermediates(torch.zeros(1, 3, size, size), indices=1, intermediates_only=True)
            side = last.shape[-1]
    assert backbone.rows == backbone.columns == side > 1
    assert backbone.channels > 2 * side or family == "vision_transformer_sam"


@pytest.mark.parametrize("name", ["pit_ti_224", "coat_lite_tiny", "volo_d1_224"])
@torch.no_grad()
def test_a_spot_changes_the_patches_where_it_is(name):
    torch.manual_seed(0)
    backbone, pixels = Backbone(spec_of(name, 224), False).eval(), torch.full((2, 224, 224), 100)
    pixels[1, :32, -32:] = 255
    change = backbone.extract(pixels).diff(dim=0)[0].norm(dim=-1)
    row, column = (each / backbone.rows for each in divmod(int(change.argmax()), backbone.columns))
    assert row < 0.3 and column > 0.7


def test_a_stored_run_keeps_the_one_row_that_it_was_trained_on(tmp_path):
    (file := tmp_path / "config.yaml").write_text("format_version: 3\nbackbone: {name: coat_lite_tiny}")
    with torch.device("meta"):
        backbone = Backbone(spec_of(size=224, **read_stored_settings(file)["backbone"]), False)
    assert (backbone.rows, backbone.columns) == (1, 50)


def rebuilt(spec, backbone):
    stored = ModelSpec.parse(json.loads(spec.model_dump_json()))
    (copy := Backbone(stored, load_pretrained=False)).load_state_dict(backbone.state_dict())
    return copy.eval()


@torch.no_grad()
def test_a_timm_folder_gives_its_weights_and_normalisation_and_is_not_needed_again(tmp_path):
    model = timm.create_model("test_vit", pretrained_cfg_overlay={"mean": (0.1,) * 3}, depth=2).eval()
    save_for_hf(model, tmp_path / "vit", model_args={"depth": 2}, safe_serialization=True)
    backbone = Backbone(spec := spec_of(f"local-dir:{tmp_path / 'vit'}", 160), load_pretrained=True).eval()
    pixels = torch.randint(256, (1, 160, 160))
    wanted = model.forward_features(((pixels / 255 - 0.1) / 0.5).expand(1, 3, -1, -1))[:, 1:]
    torch.testing.assert_close(backbone.extract(pixels).flatten(1, 2), wanted)
    shutil.rmtree(tmp_path / "vit")
    assert rebuilt(spec, backbone).extract(pixels).equal(backbone.extract(pixels))


@torch.no_grad()
def test_a_hub_name_is_the_same_model_as_timms_own():
    name, pixels = cached("timm/resnet18.a1_in1k"), torch.randint(256, (1, 64, 64))
    ours, plain = (Backbone(spec_of(each, drop_stages=1), True).eval() for each in (f"hf-hub:{name}", name[5:]))
    assert ours.extract(pixels).equal(plain.extract(pixels))


@torch.no_grad()
def test_dinov2_gives_its_own_patch_tokens():
    from transformers import AutoModel

    name, pixels = cached("facebook/dinov2-small"), torch.randint(256, (1, 70, 70))
    backbone = Backbone(spec_of(f"transformers:{name}", 70), load_pretrained=True).eval()
    scaled = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / backbone.std
    wanted = AutoModel.from_pretrained(name)(scaled).last_hidden_state[:, 1:].unflatten(1, (5, 5))
    torch.testing.assert_close(backbone.extract(pixels), wanted, atol=1e-3, rtol=0)


VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 16, "image_size": 32}
STAGES = {"depths": [1, 1], "hidden_sizes": [8, 16]}


@pytest.mark.parametrize(
    ("kind", "shape", "sides"),
    [
        ("dinov2_with_registers", VIT | {"num_register_tokens": 8}, (4, 4)),
        ("vit", VIT, (4, 4)),
        ("clip", {"vision_config": VIT, "text_config": VIT | {"vocab_size": 9}}, (4, 4)),
        ("swin", {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}, (8, 16)),
        ("resnet", STAGES | {"embedding_size": 8}, (8, 16)),
    ],
)
@torch.no_grad()
def test_transformers_vision_models_give_grids_and_are_rebuilt_without_their_folder(tmp_path, kind, shape, sides):
    from transformers import AutoConfig, AutoModel, ViTImageProcessor

    AutoModel.from_config(AutoConfig.for_model(kind, **shape)).save_pretrained(tmp_path / kind)
    ViTImageProcessor(image_mean=[0.3] * 3).save_pretrained(tmp_path / kind)
    specs = [spec_of(f"transformers:{tmp_path / kind}", drop_stages=dropped) for dropped in (0, 1)]
    backbones, pixels = [Backbone(spec, True).eval() for spec in specs], torch.randint(256, (2, 64, 64))
    shutil.rmtree(tmp_path / kind)
    for spec, backbone, side in zip(specs, backbones, sides, strict=True):
        assert (backbone.rows, backbone.columns, float(backbone.mean.mean())) == (side, side, pytest.approx(0.3))
        torch.testing.assert_close(rebuilt(spec, backbone).extract(pixels), backbone.extract(pixels))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("facebook/dinov2-small", "transformers:facebook/dinov2-small"),
        ("local-dir:/nowhere", "cannot be read"),
        ("transformers:no/such", "cannot be loaded"),
        ("os:system", "must be a subclass of torch"),
    ],
)
def test_a_name_that_gives_no_backbone_is_refused(name, cause):
    with pytest.raises(UserError, match=cause):
        Backbone(spec_of(name), load_pretrained=True)
