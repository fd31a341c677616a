from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import timm
import torch
from support import quick_recipe
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.plain_writer import PlainWriter
from thoraxrl.agents import hugging_face
from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.blank_weights import weights_to_be_loaded
from thoraxrl.agents.classifier.network import Classifier
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.layers import linear
from thoraxrl.agents.settings import ClassifierSpec, DecodingSettings, ModelSpec, WriterSpec
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.base import Writer, build_writer
from thoraxrl.agents.writer.decoding import GREEDY, beam_search, decode, sample
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.vocabulary import UNKNOWN

STEPS, WORDS, COUNTS = 9, 8, [2, 1, 3, 1]


@pytest.fixture(scope="module")
def views():
    generator = torch.Generator().manual_seed(0)
    pixels = torch.rand(sum(COUNTS), 32, 32, generator=generator) * torch.rand(sum(COUNTS), 1, 1, generator=generator)
    return Views((255 * pixels).to(torch.uint8), COUNTS)


@pytest.fixture(scope="module", params=[3, 0], ids=["memory", "no memory"])
def writer(request):
    changes = {"writer.memory_slots": request.param, "writer.decoder_layers": 2, "text.max_tokens": STEPS}
    values = quick_recipe("report", None, **changes).model_dump(include=set(WriterSpec.model_fields))
    torch.manual_seed(3)
    writer = build_writer(WriterSpec(**values, vocabulary=["<end>", "<unk>", *"abcdef"]), False).eval()
    with torch.no_grad():  # Large enough for the memory and the image to decide the words.
        for name, weight in writer.named_parameters():
            if not name.startswith("backbone"):
                weight.add_(0.15 * torch.randn_like(weight))
    return writer


@pytest.fixture(params=[{"cpu"}, set()], ids=["compacting", "fixed shapes, as on a GPU"])
def both_ways(request, monkeypatch):
    monkeypatch.setattr("thoraxrl.agents.writer.base.COMPACTING_DEVICES", request.param)


def plain_studies(writer, views):
    return [PlainWriter(writer).encode(pixels[None]) for pixels in views.data.split(views.counts)]


def as_lists(written):
    return [[row[:n].tolist() for row, n in zip(*study, strict=True)] for study in zip(*written, strict=True)]


@torch.no_grad()
def test_cached_greedy_and_sampled_decoding_equal_the_plain_equations(writer, views, both_ways):
    noise = np.random.default_rng(0).random((len(COUNTS), 5, STEPS))
    noise[:, 0] = GREEDY
    ours = as_lists(sample(writer, writer.encode_images(views), noise))
    studies = zip(plain_studies(writer, views), noise, strict=True)
    assert ours == [PlainWriter(writer).decode(patches.expand(5, -1, -1), rows)[0] for patches, rows in studies]
    assert len({len(report) for study in ours for report in study}) > 2
    assert all(UNKNOWN not in report for study in ours for report in study)


@torch.no_grad()
@pytest.mark.parametrize(("beams", "length_penalty"), [(2, 0), (3, 0), (3, 1), (10, 0.7)])
def test_cached_beam_search_equals_the_plain_equations(writer, views, both_ways, beams, length_penalty):
    settings = DecodingSettings(beams=beams, length_penalty=length_penalty)
    ours = as_lists(beam_search(writer, writer.encode_images(views), len(COUNTS), settings))
    search = partial(PlainWriter(writer).beam_search, beams=beams, length_penalty=length_penalty, steps=STEPS)
    assert ours == [search(patches) for patches in plain_studies(writer, views)]


@torch.no_grad()
def test_a_writer_with_no_cache_of_its_own_decodes_the_same(writer, views, monkeypatch):
    search = partial(beam_search, writer, writer.encode_images(views), len(COUNTS), DecodingSettings(length_penalty=1))
    cached = as_lists(search())
    monkeypatch.setattr(type(writer), "start", Writer.start)
    assert as_lists(search()) == cached


def test_teacher_forcing_on_shared_prefixes_has_the_plain_logits_and_gradients(writer, views):
    random = np.random.default_rng(0)
    tokens, lengths = random.integers(2, 4, (len(COUNTS), 3, STEPS)), random.integers(1, STEPS + 1, (len(COUNTS), 3))
    reports = Reports(tokens, lengths, torch.device("cpu"))
    assert len(reports.tree.words) < lengths.sum()
    ours = writer.logits(writer.encode_images(views), reports)
    studies = zip(plain_studies(writer, views), as_lists((tokens, lengths)), strict=True)
    logits = PlainWriter(writer).logits
    plain = torch.cat([logits(p, torch.tensor([r])[:, :-1])[0] for p, tries in studies for r in tries])
    torch.testing.assert_close(ours, plain, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(each.square().mean(), list(writer.parameters())) for each in (ours, plain))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_bfloat16_agrees_with_float32(writer, views):
    tokens, lengths = (
        np.random.default_rng(0).integers(2, WORDS, (len(COUNTS), 1, STEPS)),
        np.full((len(COUNTS), 1), STEPS),
    )
    reports, results = Reports(tokens, lengths, torch.device("cpu")), []
    for precision in ("float32", "bfloat16"):
        with Compute.choose("cpu", precision).autocast():
            encoded = writer.encode_images(views)
            logits = writer.logits(encoded, reports).float()
            with torch.no_grad():
                state = writer.start(encoded, len(COUNTS), 1)
                stepped = torch.stack(
                    [writer.head()(state.step(words, torch.arange(len(COUNTS)))) for words in reports.inputs.T], 1
                )
        gradients = torch.autograd.grad(logits.square().mean(), list(writer.parameters()))
        results.append((logits, stepped.float(), torch.cat([each.flatten() for each in gradients])))
    for exact, fast, tolerance in zip(*results, (0.05, 0.05, 0.1), strict=True):
        assert 0 < (fast - exact).norm() / exact.norm() < tolerance


def test_only_timms_weights_are_left_undrawn_and_only_while_a_model_is_loaded(writer):
    with weights_to_be_loaded():
        blank = build_writer(writer.spec, False)
    for network, drawn in ((blank, False), (build_writer(writer.spec, False), True)):
        assert next(network.backbone.parameters()).any() == drawn and network.output.weight.any()


@pytest.mark.parametrize("beams", [1, 2])
def test_decoding_casts_a_frozen_weight_once(writer, views, beams):
    class Casts(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.count += func is torch.ops.aten._to_copy.default and args[0].data_ptr() == frozen.data_ptr()
            return func(*args, **(kwargs or {}))

    writer = deepcopy(writer)
    frozen, encoded = writer.decoder[0].query_key_value.weight.requires_grad_(False), writer.encode_images(views)
    with Casts() as casts, torch.autocast("cpu", torch.bfloat16):
        written = decode(writer, encoded, len(views.counts), DecodingSettings(beams=beams))
    assert casts.count == 1 < written.lengths.max() and not frozen.requires_grad


@torch.no_grad()
def test_samples_follow_the_policy(writer, views):
    one = Views(views.data[:1], [1])
    first = sample(writer, writer.encode_images(one), np.random.default_rng(0).random((1, 4000, 1))).tokens.ravel()
    plain = PlainWriter(writer)
    wanted = plain.next_log_probabilities(plain.encode(one.data[None]), torch.zeros(1, 0).long())[0].exp()
    assert np.bincount(first, minlength=WORDS) / 4000 == pytest.approx(wanted.numpy(), abs=0.025)


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        ("resnet18", (2, 2, 512)),
        ("test_vit", (4, 4, 64)),
        ("test_convnext", (2, 2, 64)),
        ("test_efficientnet", (2, 2, 256)),
    ],
)
def test_any_timm_backbone_gives_a_grid_that_does_not_depend_on_the_batch(name, grid):
    spec = ModelSpec.parse({"images": {"size": 64}, "backbone": {"name": name, "pretrained": False}})
    backbone, pixels = Backbone(spec, True).train(), torch.randint(256, (3, 64, 64), dtype=torch.uint8)
    features = backbone(Views(pixels, [3])).data
    assert features.shape == (3, *grid)
    torch.testing.assert_close(backbone(Views(pixels[:1], [1])).data, features[:1], atol=1e-4, rtol=1e-3)


def test_the_classifier_ignores_padding_and_every_agent_has_a_say(views):
    values = quick_recipe("classify", None).model_dump(include=set(ClassifierSpec.model_fields))
    classifier = Classifier(ClassifierSpec(**values, labels=list("abcde")), False).eval()
    together = classifier(views)
    assert together.q_values.shape == (len(COUNTS), 3, 5, 2)
    alone = [classifier(Views(pixels, [len(pixels)])).logits for pixels in views.data.split(COUNTS)]
    torch.testing.assert_close(torch.cat(alone), together.logits, atol=1e-5, rtol=1e-4)
    together.logits[:, 0].sum().backward()
    assert all(weight.grad.any() for weight in classifier.team.priors.parameters())


SWIN = {"embed_dim": 16, "depths": [2, 3], "num_heads": [2, 4], "window_size": 4, "drop_path_rate": 0}


@pytest.mark.parametrize(
    ("name", "size", "options", "replaced"),
    [
        ("swin_tiny_patch4_window7_224", 64, SWIN | {"img_size": 64}, True),
        ("swin_tiny_patch4_window7_224", 40, SWIN | {"img_size": 40}, False),  # Its windows need padding.
        ("test_resnet", 64, {}, True),
        ("resnet18", 32, {"channels": [8, 8, 16, 16]}, True),
        ("densenet121", 32, {"growth_rate": 4, "block_config": [2, 2]}, True),
    ],
)
def test_our_quicker_backbones_have_timms_features_and_gradients(monkeypatch, name, size, options, replaced):
    monkeypatch.setattr("thoraxrl.agents.backbones.swin.NUMBERS_AT_ONCE_ON_CPU", 5000)
    torch.manual_seed(0)
    spec = ModelSpec.parse({"images": {"size": size}, "backbone": {"name": name, "options": options}})
    ours = Backbone(spec, False).train().model.double()
    theirs, pixels = timm.create_model(name, num_classes=0, **options).double().eval(), torch.randn(3, 3, size, size)
    assert any(type(module).__module__.startswith("thoraxrl") for module in ours.modules()) == replaced
    for key, weight in ours.state_dict().items():
        if weight.is_floating_point():
            weight.uniform_(0.5, 2) if key.endswith("running_var") else weight.normal_(std=0.3)
    theirs.load_state_dict(ours.state_dict())
    pixels = pixels.double()
    outputs = [model.forward_features(pixels) for model in (ours, theirs)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(y.square().mean(), m.parameters()) for y, m in zip(outputs, (ours, theirs), strict=True)
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@torch.no_grad()
@pytest.mark.parametrize("transposed", [False, True])
def test_the_linear_layer_for_few_rows_is_pytorchs(transposed):
    torch.manual_seed(0)
    inputs, weight, bias = torch.randn(5, 3, 512), torch.randn(512, 512) / 20, torch.randn(512)
    weight = weight.T if transposed else weight
    with torch.profiler.profile() as profile:
        ours = linear(inputs, weight, bias)
    assert "aten::bmm" in {event.name for event in profile.events()}
    torch.testing.assert_close(ours, torch.nn.functional.linear(inputs, weight, bias), atol=1e-5, rtol=1e-5)


@torch.no_grad()
def test_gpt_2_gives_the_same_logits_and_keeps_its_names_in_quicker_kernels():
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 256, "n_head": 2, "initializer_range": 0.1}
    model, tokens = hugging_face.untrained("AutoModelForCausalLM", config).eval(), torch.arange(6).view(2, 3)
    before, names = model(tokens).logits, list(model.state_dict())
    hugging_face.speed_up(model)
    assert not {"Conv1D", "NewGELUActivation"} & {type(module).__name__ for module in model.modules()}
    assert list(model.state_dict()) == names
    torch.testing.assert_close(model(tokens).logits, before, atol=1e-4, rtol=1e-4)
