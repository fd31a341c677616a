import pytest

from thoraxrl.errors import UserError
from thoraxrl.files import read_text
from thoraxrl.runs.config import PRESETS, make_recipe


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("task", ["report", "classify"])
def test_only_the_tiny_preset_does_without_pretrained_weights(task, preset):
    assert make_recipe(task, preset=preset).backbone.pretrained == (preset != "tiny")


def test_each_layer_overrides_the_one_before(tmp_path):
    (tmp_path / "own.yaml").write_text("writer: {width: 32}\nseed: 4\ncross_entropy.learning_rate: 1e-5", "utf-8-sig")
    recipe = make_recipe("report", "data", "tiny", tmp_path / "own.yaml", ["seed=5", "reward.weights.a.b:C=2"])
    assert (recipe.writer.width, recipe.writer.heads, recipe.seed) == (32, 4, 5)
    assert recipe.cross_entropy.learning_rate == 1e-5
    assert recipe.reward.weights == {"bleu_4": 5, "meteor": 1, "rouge_l": 5, "a.b:C": 2}


def test_another_backbone_does_not_inherit_the_earlier_options(tmp_path):
    (file := tmp_path / "own.yaml").write_text("backbone: {name: resnet18, options: {drop_rate: 0.1}}")
    assert make_recipe("report", None, "tiny", file).backbone.options == {"drop_rate": 0.1}
    assert make_recipe("report", None, "tiny", file, {"backbone.name": "vgg16"}).backbone.options == {}


@pytest.mark.parametrize(
    ("settings", "cluster_has_gpus", "preset"),
    [
        ({}, True, "gpu"),
        ({}, False, "cpu"),
        ({"device": "cpu"}, True, "cpu"),
        ({"gpus_per_learner": 0.5}, False, "gpu"),
    ],
)
def test_the_preset_follows_what_was_asked_for_and_else_what_can_be_had(settings, cluster_has_gpus, preset):
    chosen = make_recipe("classify", set={"hardware": settings}, can_have_gpus=lambda _: cluster_has_gpus)
    assert chosen == make_recipe("classify", preset=preset, set={"hardware": settings})


def test_an_agent_gets_its_own_options_and_not_those_of_the_writer_in_a_file(tmp_path):
    (file := tmp_path / "own.yaml").write_text("writer: {name: language_model, options: {lora_rank: 2}}")
    assert make_recipe("report", None, "tiny", file, ["writer.options.depth=3"], "a:B").writer.options == {"depth": 3}
    assert make_recipe("report", None, "tiny", file, agent="language_model").writer.options == {"lora_rank": 2}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("writer.memory_slot=2", "Unknown setting 'writer.memory_slot'. Did you mean 'writer.memory_slots'?"),
        ("writter.width=2", "Did you mean 'writer'?"),
        ("beams=2", "Did you mean 'decoding.beams'?"),
        ("writer.width=wide", "'writer.width' is 'wide'"),
        ("writer.width=50", "not a multiple of heads"),
        ("writer=3", "'writer' is 3"),
        ("cross_entropy.learning_rate=.nan", "finite"),
        ("policy_gradient.samples=1", "needs samples of 2"),
        ("augment.flip=true", "left and right"),
        ("task=classify", "for the classify task"),
        ("seed", "KEY=VALUE"),
        ("data={limit: 1, limit: 2}", "'limit' is given twice"),
    ],
)
def test_a_mistake_is_named(setting, message):
    with pytest.raises(UserError) as refusal:
        make_recipe("report", preset="tiny", set=[setting])
    assert message in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["\u96f6\u630e\u82db\u5206" * 8, "\u0417\u0435\u0442\u043e", "R\u00f6ntgen"])
def test_unicode_is_never_taken_for_a_code_page(tmp_path, encoding, name):
    text = f"description: {name}\ntask: report\nseeds: [0, 1, 2]\n"
    (tmp_path / "own.yaml").write_text(text, encoding)
    assert read_text(tmp_path / "own.yaml") == text
