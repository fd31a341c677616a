"""What users stored with an earlier release opens, whole, in this one.

`stored/` holds a folder for each format version, made by `scripts/store_formats.py` and never changed afterwards.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from safetensors.torch import load_file, save_file
from support import ROOT, annotation_of, history, train_briefly

import thoraxrl
from thoraxrl.errors import UserError
from thoraxrl.tasks.report import grounding

VERSIONS = sorted((ROOT / "tests/stored").iterdir())
RUNS = sorted(model.parent for model in ROOT.glob("tests/stored/*/*/model"))


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text()) | {"version": request.param.name}


@pytest.mark.parametrize(
    ("stored", "run"),
    [pytest.param(run.parent, run.name, id=f"{run.parent.name}-{run.name}") for run in RUNS],
    indirect=["stored"],
)
def test_a_model_gives_the_answers_that_it_gave(stored, run):
    (answer,), (expected,) = thoraxrl.predict(run, stored[run]["answer"][0]["images"]), stored[run]["answer"]
    assert answer.pop("probabilities", {}) == pytest.approx(expected.pop("probabilities", {}), abs=1e-4)
    assert answer == expected
    assert thoraxrl.evaluate(run, "data")["studies"] == 3


@pytest.mark.parametrize("task", ["report", "classify"])
def test_a_checkpoint_resumes_to_the_same_end(stored, task, monkeypatch, request):
    if stored["version"] == "v4":  # It was stored when a part that is called normal could still have a finding.
        monkeypatch.setattr(grounding, "_PARTS", {})
        grounding.denied_by.cache_clear()
        request.addfinalizer(grounding.denied_by.cache_clear)
    thoraxrl.train(task, "data", out=task, resume=True)
    expected = stored[task]["last_epoch"]
    if task == "classify" and stored["version"] in ("v2", "v3"):
        expected["loss"] += 0.0019  # They were stored with TD targets from features that had been standardised twice.
    assert {name: history(task)[-1]["train"][name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_run_of_settings_version_1_resumes_with_the_words_that_it_counted(own, tmp_path):
    with annotation_of(own) as annotation:
        annotation["train"][0]["report"] += " Zebulon, Zebulon."
    train_briefly("report", own, run := tmp_path / "run", **{"text.count_by": "occurrence"})
    settings = yaml.safe_load((run / "config.yaml").read_text()) | {"format_version": 1}
    del settings["text"]["count_by"], settings["select_from"]
    (old := run / "config.yaml").write_text(yaml.safe_dump(settings))
    thoraxrl.train("report", config=old, out=tmp_path / "repeated")
    assert "one patient's reports" in thoraxrl.train("report", out=run, resume=True)["warnings"][-1]
    assert ["zebulon" in (tmp_path / name / "model/model.json").read_text() for name in ("run", "repeated")] == [
        True,
        False,
    ]


def test_an_impossible_weight_shows_damage_even_with_no_checksum(stored):
    weights = load_file(file := "classify/model/model.safetensors")
    weights["team.projection.0.weight"][0, 0] = 3e37
    save_file(weights, file)
    with pytest.raises(UserError, match="is damaged"):
        thoraxrl.load("classify")


@pytest.mark.usefixtures("trials_in_this_process")
def test_a_search_opens_with_its_trials(stored):
    result = thoraxrl.tune("search/search.yaml", "data", out="search", resume=True)
    assert [[row["point"], row["mean"]] for row in result["points"]] == stored["search"]


def test_a_newer_format_is_refused_by_name(stored):
    for file in (Path("report/model/model.json"), *Path().glob("classify/checkpoints/*/manifest.json")):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        thoraxrl.load("report")
    with pytest.raises(UserError, match="newer thoraxrl"):
        thoraxrl.train("classify", "data", out="classify", resume=True)
