"""A pretrained language model as the writer."""

import json
import shutil

import layouts
import numpy as np
import pytest
import torch
from pretrained import SHAPES, cached, language_model
from safetensors.torch import load_file
from support import SMALL, as_flags, history

import thoraxrl
from thoraxrl.agents.settings import DecodingSettings
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.decoding import beam_search
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.phantoms import describe
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.text import tokenise
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.runs.config import make_recipe
from thoraxrl.tasks.inheritance import initial_network
from thoraxrl.tasks.task import task_of

GROUNDED = {"writer": {"calls_findings": True, "grounded": True, "whole_sentences": True}}


def task_with(model, data, **changes):
    settings = SMALL | {"writer.options.model": model} | changes
    return task_of(make_recipe("report", data, "tiny", set=settings, agent="language_model"))


def writer_of(task):
    return initial_network(task.recipe, task.checked_spec())[0].eval()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return language_model(tmp_path_factory.mktemp("gpt2"))


@pytest.mark.parametrize("kind", SHAPES)
@torch.no_grad()
def test_shared_prefixes_padding_and_the_cache_change_no_logit(few, tmp_path, kind):
    lora = {"writer.options.lora_modules": ["in_proj"]} if kind == "mamba" else {}
    writer = writer_of(task_with(language_model(tmp_path, kind), few, **lora))
    pixels, device = torch.randint(256, (3, 32, 32), dtype=torch.uint8), torch.device("cpu")
    tokens = np.random.default_rng(0).integers(1, len(writer.spec.vocabulary), (2, 3, 8))
    tokens[:, 1, :4] = tokens[:, 0, :4]
    encoded, reports = writer.encode_images(Views(pixels, [2, 1])), Reports(tokens, np.full((2, 3), 8), device)
    logits = writer.logits(encoded, reports).view(6, 8, -1)
    alone = writer.logits(
        writer.encode_images(Views(pixels[2:], [1])), Reports(tokens[1:, 2:], np.array([[8]]), device)
    )
    torch.testing.assert_close(logits[-1], alone, atol=1e-4, rtol=0)

    state, rows, history_of_row = writer.start(encoded, 2, 3), torch.arange(6), torch.arange(6)
    assert (type(state).__name__ == "_CachedDecoding") == (kind != "mamba")  # The logits alone would not show it.
    for step in range(8):
        if step == 5:  # One report ends, and two beams swap.
            state.reorder(history_of_row := torch.tensor([0, 2, 1, 3, 4, 5]))
            rows = rows[rows != 3]
        stepped = state.step(reports.inputs[history_of_row[rows], step], rows)
        torch.testing.assert_close(stepped, logits[history_of_row[rows], step], atol=1e-4, rtol=0)
    assert beam_search(writer, encoded, 2, DecodingSettings()).tokens.shape[:2] == (2, 1)


@torch.no_grad()
def test_distilgpt2_keeps_its_own_logits_for_the_tokens_that_reports_use(few):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    writer = writer_of(task_with(name := cached("distilbert/distilgpt2"), few))
    text, vocabulary = " A pleural effusion blunts the lung base.", writer.spec.make_vocabulary()
    ids, theirs = torch.tensor([vocabulary.encode(tokenise(text))]), AutoTokenizer.from_pretrained(name)(text).input_ids
    assert writer.token_ids[ids[0]].tolist() == theirs and len(theirs) > len(tokenise(text))
    assert vocabulary.text(ids[0].tolist()) == text.strip()
    wanted = AutoModelForCausalLM.from_pretrained(name)(torch.tensor([theirs])).logits[..., writer.token_ids[2:]]
    torch.testing.assert_close(writer.run(writer.embed(ids), torch.ones_like(ids)).logits[..., 2:], wanted)
    assert sum(weight.numel() for weight in writer.model.parameters() if weight.requires_grad) < 2e6


@pytest.mark.parametrize("protocol", ["default", "published"])
def test_a_report_earns_the_same_in_any_tokens(few, tiny, protocol):
    settings, earned = {"text": {"protocol": protocol, "max_tokens": 90}}, []
    for task in (task_with(tiny, few, **settings), task_of(make_recipe("report", few, "tiny", set=SMALL | settings))):
        spec = task.checked_spec()
        words = tokenise(describe(["Mass"]), protocol)
        reports = [[*spec.make_vocabulary().encode(each), 0] for each in (words, words[:7], [*words[:2], "<unk>", "."])]
        tokens = np.array([[np.pad(each, (0, 90 - len(each))) for each in reports]])
        with EnvBatch(task.env_maker("train", spec)) as envs:
            envs.reset([Key(0)])
            earned.append(envs.play(tokens, np.array([list(map(len, reports))])).returns)
    assert earned[0] == pytest.approx(earned[1]) and len(np.unique(earned[0])) == 3


def test_it_trains_both_stages_on_two_learners_and_predicts_with_nothing_else(cli, few, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    language_model(tmp_path / "gpt2")
    settings = (
        SMALL
        | GROUNDED
        | {
            "writer.options.model": "gpt2",
            "cross_entropy.epochs": 2,
            "cross_entropy.micro_batch_size": 5,
            "data.limit": 20,
        }
    )
    arguments = ("--preset=tiny", "--agent=language_model", *as_flags(settings | {"policy_gradient.algorithm": "grpo"}))
    cli("train", "report", few, "--out=one", *arguments)
    cli("train", "report", few, "--out=two", "--learners=2", *arguments)
    for two, one in zip(history("two"), history("one"), strict=True):
        assert two["train"] == pytest.approx(one["train"], abs=2e-3)
    assert history("two")[-1]["train"]["kl"] > 0
    cli("train", "report", "--out=one", "--resume", *arguments)
    assert thoraxrl.evaluate("two")["metrics"]["coherent"] == 1

    ours, theirs = load_file("two/model/model.safetensors"), load_file("gpt2/model.safetensors")
    layer = "transformer.h.0.attn.c_attn"
    assert ours[f"model.{layer}.base_layer.weight"].equal(theirs[f"{layer}.weight"])
    assert ours[f"model.{layer}.lora_B.default.weight"].any()
    shutil.move("two/model", "copy")
    shutil.rmtree("gpt2")
    (answer,) = cli.json("predict", "copy", few / "images/phantom00049-frontal.png")
    assert answer["report"].endswith(".")


@pytest.mark.parametrize("agent", ["language_model", "memory"])
def test_a_writer_reads_its_context_and_the_shuffled_control_keeps_it(few, tiny, tmp_path, agent):
    """The report follows from the indication, and the image says nothing of it."""
    said = {"mass": "There is a rounded mass.", "heart": "The heart is enlarged."}
    asked = np.random.default_rng(0).choice(list(said), 50)
    rows = [[s.images[0], s.split, why, said[why]] for s, why in zip(read_dataset(few).studies, asked, strict=True)]
    table = layouts.table(tmp_path / "own.csv", [["image", "split", "Clinical history", "report"], *rows])
    settings = SMALL | {"data.context": ["indication"], "backbone.frozen": True, "policy_gradient.epochs": 0}
    settings |= {"cross_entropy": {"epochs": 10, "batch_size": 4, "learning_rate": 1e-2}}
    options = {"writer.options": {"model": tiny, "lora_rank": 0}} if agent == "language_model" else {}
    thoraxrl.train("report", table, out=tmp_path / "run", preset="tiny", agent=agent, set=settings | options)
    result = thoraxrl.evaluate(tmp_path / "run")
    assert result["metrics"]["rouge_l"] == result["controls"]["shuffled"]["rouge_l"] == pytest.approx(1)
    assert not result["image_mattered"]
    model = thoraxrl.load(tmp_path / "run")
    assert [answer["report"] for answer in model.predict(table)] == [said[why] for why in asked]
    assert {why: model.predict(rows[0][0], context={"indication": why})[0]["report"] for why in said} == said


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "writer.options.model=NAME"),
        ({"writer.options.model": "no/such"}, "'no/such' cannot be loaded"),
        ({"writer.options": {"model": "x", "lora_rnk": 2}}, "Did you mean 'lora_rank'"),
    ],
)
def test_a_mistake_is_named(cli, few, tmp_path, settings, cause):
    arguments = ("--preset=tiny", "--agent=language_model", *as_flags(settings))
    assert cause in cli.refusal("train", "report", few, "--out", tmp_path / "run", *arguments)


def test_a_stored_config_cannot_bring_code(tiny):
    from thoraxrl.agents import hugging_face

    config = hugging_face.config_of(tiny) | {
        "_attn_implementation": "their/kernel",
        "attn_implementation": "their/kernel",
    }
    model = hugging_face.untrained(
        "AutoModelForCausalLM", config | {"auto_map": {"AutoModelForCausalLM": "their.Model"}}
    )
    assert "their" not in json.dumps(model.config.to_dict()) + model.config._attn_implementation


def test_its_cost_can_be_estimated(tiny):
    settings = SMALL | {"writer": {"name": "language_model", "options": {"model": tiny}}, "text.max_tokens": 4}
    assert len(thoraxrl.cost("report", preset="tiny", set=settings)) == 1
