import json
import shutil
import subprocess
import sys

import pytest
from support import QUICK, annotation_of, as_flags, history

import thoraxrl
from thoraxrl.data.reading import read_dataset


def train_arguments(data, out, task="report"):
    return ["train", task, data, "--out", out, "--preset", "tiny", *as_flags(QUICK[task])]


@pytest.mark.parametrize("task", ["report", "classify"])
def test_config_yaml_repeats_the_run(cli, runs, tmp_path, task):
    result = cli.json("train", task, "--out", tmp_path, "--config", runs[task] / "config.yaml")
    assert (tmp_path / "model/model.safetensors").read_bytes() == (runs[task] / "model/model.safetensors").read_bytes()
    metric = "reward" if task == "report" else "mean_auc"
    scores = [entry["validation"][metric] for entry in history(tmp_path) if entry["stage"] != "priors"]
    assert result["validation"][metric] == max(scores)


@pytest.mark.parametrize(("task", "metric"), [("report", "rouge_l"), ("classify", "mean_auc")])
def test_the_saved_model_is_the_one_that_validation_chose(cli, runs, task, metric):
    chosen = json.loads((runs[task] / "model/model.json").read_text())["chosen"]["validation"]
    assert cli.json("evaluate", runs[task], "--split", "validation")["metrics"][metric] == pytest.approx(chosen[metric])
    assert metric in cli("evaluate", runs[task]).out


@pytest.mark.parametrize(("protocol", "folder"), [("default", "test"), ("published", "test-published")])
def test_score_agrees_with_evaluate(cli, runs, protocol, folder):
    evaluated, files = (
        cli.json("evaluate", runs["report"], "--protocol", protocol),
        runs["report"] / "evaluation" / folder,
    )
    scores = cli.json("score", files / "predictions.csv", files / "references.csv", "--as-is")
    assert evaluated["studies"] == 7
    assert scores["metrics"] == pytest.approx({name: evaluated["metrics"][name] for name in scores["metrics"]})
    assert scores["intervals"]["finding_f1"] == pytest.approx(evaluated["intervals"]["finding_f1"])


def test_predict_needs_only_the_model_folder_and_agrees_with_evaluate(cli, runs, few, tmp_path):
    study = next(study for study in read_dataset(few).split("test") if len(study.images) == 1)
    thoraxrl.evaluate(runs["classify"])
    (answer,) = cli.json("predict", shutil.copytree(runs["classify"] / "model", tmp_path / "copy"), *study.images)
    lines = (runs["classify"] / "evaluation/test/predictions.csv").read_text().splitlines()
    row = next(line for line in lines if line.startswith(study.id)).split(",")
    assert list(answer["probabilities"].values()) == pytest.approx(list(map(float, row[1:5])), abs=1e-4)
    (written,) = cli.json("predict", runs["report"], *study.images, *study.images)
    assert written["report"][0].isupper()


def test_prepare_builds_the_cache_that_train_uses(cli, own, tmp_path, monkeypatch):
    assert cli.json("prepare", own, "--preset", "tiny", "--set", "images.size=32")["images"] == 67
    monkeypatch.setattr("thoraxrl.data.cache.decode_image", None)
    cli(*train_arguments(own, tmp_path / "run"))


def test_a_missing_path(cli, tmp_path):
    missing = tmp_path / "missing"
    for arguments in (train_arguments(missing, tmp_path / "run"), ["evaluate", missing], ["inspect", missing]):
        assert f"{missing} does not exist" in cli.refusal(*arguments)
    assert str(missing) in cli.refusal("score", missing, missing)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kept_bytes", [0, 10, 300])
def test_an_unreadable_image(cli, own, tmp_path, kept_bytes):
    image = own / "images" / "phantom00004-frontal.png"
    image.write_bytes(image.read_bytes()[:kept_bytes])
    assert f"{image} cannot be read" in cli.refusal(*train_arguments(own, tmp_path / "run"))


@pytest.mark.parametrize(("key", "split"), [("train", "train"), ("val", "validation")])
def test_an_empty_split(cli, own, tmp_path, key, split):
    with annotation_of(own) as annotation:
        annotation[key] = []
    assert f"annotation.json: the {split} split is empty" in cli.refusal(*train_arguments(own, tmp_path / "run"))


def test_weights_that_cannot_be_had_are_never_replaced_by_random_ones(cli, few, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    flags = as_flags({"backbone.name": "resnet18.a1_in1k", "backbone.pretrained": True, "backbone.options": {}})
    message = cli.refusal(*train_arguments(few, tmp_path / "run"), *flags)
    assert "pretrained weights of 'resnet18.a1_in1k' could not be loaded" in message
    assert not (tmp_path / "run").exists()


def test_pretrained_weights_can_come_from_a_file(few, tmp_path):
    import timm
    from safetensors.torch import load_file, save_file

    weights = timm.create_model("test_resnet").state_dict()
    save_file(weights, tmp_path / "own.safetensors")
    backbone = {"name": "test_resnet", "weights": str(tmp_path / "own.safetensors"), "frozen": True}
    thoraxrl.train("classify", few, out=tmp_path / "run", preset="tiny", set={"td.epochs": 1, "backbone": backbone})
    saved = load_file(tmp_path / "run/model/model.safetensors")
    assert saved["backbone.model.layer1.0.conv1.weight"].equal(weights["layer1.0.conv1.weight"])
    (tmp_path / "own.safetensors").unlink()
    assert thoraxrl.evaluate(tmp_path / "run")["studies"] == 7


def test_nothing_is_overwritten(cli, few, runs, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for arguments in (train_arguments(few, runs["report"]), [*train_arguments(few, tmp_path), "--resume"]):
        assert "will not be overwritten" in cli.refusal(*arguments)
    assert "will not be overwritten" in cli.refusal("demo", "--out", tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_commands_import_no_more_than_they_need(runs, few, tmp_path):
    (tmp_path / "table.csv").write_text("id,report\n1,Clear lungs.")
    script = f"""
import sys, thoraxrl
thoraxrl.score(*[{str(tmp_path / "table.csv")!r}] * 2, meteor_1_5=False), thoraxrl.inspect({str(few)!r})
assert not {{"torch", "ray"}} & set(sys.modules)
thoraxrl.evaluate({str(runs["report"])!r}, meteor_1_5=False)
thoraxrl.predict({str(runs["report"])!r}, {str(few / "images" / "phantom00000-frontal.png")!r})
assert "ray" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
