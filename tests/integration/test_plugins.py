import json

import pytest
from support import QUICK, ROOT, as_flags

import thoraxrl
from thoraxrl.data.studies import OBSERVATIONS


@pytest.fixture(autouse=True)
def example_on_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "plugin")


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("environment", "thoraxrl_example.spots:SpotsEnv"),
        ("environment", "thoraxrl/ReportGeneration-v0"),
        ("reward", "thoraxrl_example.repeats:NoRepeats"),
        ("prior", "thoraxrl_example.symmetry:SymmetryAgent"),
        ("writer", "stand_ins:RecurrentWriter"),
        ("writer", "memory"),
        ("metric", "thoraxrl_example.functions:balanced_accuracy"),
        ("labeller", "stand_ins:AlarmistLabeller"),
        ("reader", "stand_ins:FolderReader"),
    ],
)
def test_the_checker_passes_sound_plugins(cli, few, kind, name):
    assert "passed" in cli("check", kind, name, few).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["environment", "stand_ins:UnseededEnv"], "start the same episode for the same seed"),
        (["environment", "CartPole-v1"], "must have the attribute `label_names`"),
        (["environment", "stand_ins:UndeclaredKey"], "'age' both in its observation_space and in each observation"),
        (["environment", "stand_ins:TargetsRunOut"], "must give info['targets']"),
        (["environment", "stand_ins:OptionsAreArrays"], "JSON's types"),
        (["environment", "stand_ins:NoTestSplit"], "KeyError: 'test'"),
        (["environment", "stand_ins:UnseededLater"], "the same episode for the same seed and actions"),
        (["backbone", "stand_ins:Flat"], "no grid of patches"),
        (["metric", "os:system"], "be a function that takes"),
        (["reward", "stand_ins:spy"], "asks for `severity`"),
        (["reward", "stand_ins:ScalarReward"], "one finite number for each pair"),
        (["reward", "stand_ins:FolderReader"], "must be a subclass of thoraxrl.envs.rewards.RewardTerm"),
        (["reward", "os:system"], "must be a subclass"),
        (["reward", "rouge"], "Did you mean 'rouge_l'?"),
        (
            ["reward", "stand_ins:WordReward", "--set=reward.options.stand_ins:WordReward.wrod=a"],
            "Did you mean 'word'?",
        ),
        (["prior", "stand_ins:BatchMeanPrior"], "must not depend on its batch"),
        (["prior", "stand_ins:Missing"], "cannot be imported"),
        (["writer", "stand_ins:RecurrentWriter", "--set=writer.options.both_ways=true"], "must not look ahead"),
    ],
)
def test_the_checker_names_the_fault(cli, arguments, cause):
    assert cause in cli.refusal("check", *arguments)


def test_a_writer_from_a_file_in_the_working_directory(cli, few, tmp_path, monkeypatch):
    (tmp_path / "my_writer.py").write_text("import stand_ins\nclass Mine(stand_ins.RecurrentWriter): pass")
    monkeypatch.chdir(tmp_path)
    cli("train", "report", few, "--out=run", "--preset=tiny", "--agent=my_writer:Mine", *as_flags(QUICK["report"]))
    assert (
        json.loads((tmp_path / "run/model/model.json").read_text())["architecture"]["writer"]["name"]
        == "my_writer:Mine"
    )
    assert thoraxrl.evaluate("run")["studies"] == 7


def test_a_reader_with_options(few, tmp_path):
    reader = {"data.reader": "stand_ins:FolderReader", "data.options.pattern": "*frontal.png"}
    thoraxrl.train("classify", few / "images", out=tmp_path, preset="tiny", set=QUICK["classify"] | reader)
    result = thoraxrl.evaluate(tmp_path)
    assert (result["studies"], list(result["labels"])) == (10, ["odd"])


def test_a_labeller_takes_the_place_of_ours(runs):
    labels = thoraxrl.evaluate(runs["report"], set={"labeller": "stand_ins:AlarmistLabeller"})["labels"]
    assert {labels[name]["positives"] for name in OBSERVATIONS} == {7}
