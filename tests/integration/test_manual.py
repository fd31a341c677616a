"""The manual's commands, run as they are written. Only the size of the training is cut down."""

import json
import os
import re
import shlex
import shutil
import socket

import layouts
import pytest
import yaml
from ray.rllib.algorithms.algorithm import Algorithm
from safetensors.numpy import load_file
from support import BIN, QUICK, ROOT, as_flags, built, history, manual_commands, python_path, shell

import thoraxrl
from thoraxrl.data.reading import read_dataset
from thoraxrl.storage.search_folder import SearchFolder

SMALLER = """#!/usr/bin/env bash
case "$*" in
  *--env*) exec {command} "$@" --set images.size=32 --set hardware.precision=float32 --set td.epochs=3 ;;
  *small_cnn*) exec {command} "$@" --set images.size=32 --set cross_entropy.epochs=1 --set policy_gradient.epochs=1 ;;
  train\\ report*) exec {command} "$@" {report} ;;
  tune\\ memory*) exec {command} "$@" {report} --set policy_gradient.epochs=0 --seeds 1 ;;
  *--preset\\ cpu*) exec {command} "$@" {classify} --set backbone.pretrained=false --set backbone.drop_stages=0 ;;
  train*|tune*) exec {command} "$@" {classify} ;;
esac
exec {command} "$@"
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def follow(few, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "bin").mkdir()
    flags = {task: shlex.join(as_flags(settings)) for task, settings in QUICK.items()}
    (tmp_path / "bin/thoraxrl").write_text(SMALLER.format(command=BIN / "thoraxrl", **flags))
    (tmp_path / "bin/thoraxrl").chmod(0o755)
    (tmp_path / "bin/java").symlink_to(shutil.which("false"))  # Its METEOR takes ten seconds to start.
    path = os.pathsep.join(map(str, (tmp_path / "bin", BIN, os.environ["PATH"])))
    return lambda page, **variables: shell(manual_commands(page), tmp_path, PATH=path, DATA=few, **variables)


@pytest.mark.slow
def test_the_cluster_page(follow, runs, tmp_path, tmp_path_factory):
    ports = {name: free_port() for name in ("PORT", "JOBS_PORT", "AGENT_PORT")}
    follow("cluster.md", HOME=tmp_path_factory.mktemp("home"), **ports)
    for run, task in (("two", "report"), ("job", "classify")):
        for ours, alone in zip(history(tmp_path / "runs" / run), history(runs[task]), strict=True):
            assert ours["train"] == pytest.approx(alone["train"], abs=1e-3)
    trials = [folder for folder, _ in SearchFolder(tmp_path / "runs/slots").trials()]
    scores = {
        trial.read_recipe().writer.memory_slots: max(row["validation"]["text_score"] for row in trial.read_history())
        for trial in trials
    }
    assert (sorted(scores), len(set(scores.values()))) == ([0, 1], 2)
    best = yaml.safe_load((tmp_path / "runs/slots/best.yaml").read_text())
    assert best["writer"]["memory_slots"] == max(scores, key=scores.get)


def test_the_getting_started_page(follow, few, tmp_path):
    studies = read_dataset(few).studies
    rows = [[study.images[0], study.patient, "|".join(study.labels) or "none"] for study in studies]
    layouts.table(tmp_path / "studies.csv", [["image", "patient", "labels"], *rows])
    printed = follow("getting-started.md").stdout
    for line in ("layout: table, studies: 50", "Best on validation", "studies of the test split", "id,images,findings"):
        assert line in printed
    assert len((tmp_path / "runs/predictions.csv").read_text().splitlines()) == 51


def test_the_python_on_the_rllib_page(few, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # As in a user's script, where any call to Ray would start a cluster, or look for an outward address.
    monkeypatch.setattr("ray._private.auto_init_hook.enable_auto_connect", True)
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", True)
    for name in ("ray.init", "ray._private.services.node_ip_address_from_perspective"):
        monkeypatch.setattr(name, lambda *_, name=name, **__: pytest.fail(f"{name} was called"))
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/rllib.md").read_text(), re.DOTALL)), {"DATA": few})
    *epochs, longest, auc = capsys.readouterr().out.splitlines()
    assert ([line.split()[0] for line in epochs], longest) == (["priors", "td", "td"], "2")
    assert 0 < float(auc) <= 1


@pytest.mark.slow
def test_the_searches_page(follow, tmp_path):
    printed = follow("searches.md").stdout
    (checkpoint,) = re.findall(r"Best discount: .*; checkpoint: (.*)", printed)
    assert thoraxrl.evaluate(checkpoint)["studies"] == 7
    with built(Algorithm.from_checkpoint(checkpoint)) as algorithm:
        assert (algorithm.finished, algorithm.iteration) == (True, 3)
    search = SearchFolder(tmp_path / "searches/discount")
    assert search.plot.read_bytes().startswith(b"\x89PNG")
    header, *rows = (line.split(",") for line in search.table.read_text().splitlines())
    assert header[:5] == ["rank", "td.discount", "mean_auc", "spread", "seeds"]
    assert float(rows[0][2]) >= float(rows[1][2])
    assert history(tmp_path / "runs/best") in [history(search.path / run) for run in rows[0][-1].split()]
    # Equal times to a tenth of a second could be chance; two pairs of equal first lines are one stage, shared.
    first_epochs = [folder.history.read_text().splitlines()[0] for folder, _ in search.trials()]
    assert (len(first_epochs), len(set(first_epochs))) == (4, 2)


def test_the_plugins_page(follow, tmp_path):
    offline = {"PIP_NO_INDEX": 1, "PIP_NO_BUILD_ISOLATION": "false", "PIP_TARGET": tmp_path / "site"}
    follow("plugins.md", PYTHONPATH=python_path(tmp_path / "site"), **offline)
    assert history(tmp_path / "runs/spots")[-1]["validation"]["mean_auc"] > 0.9
    assert "symmetry" in (tmp_path / "runs/spots/model/model.json").read_text()
    assert history(tmp_path / "runs/spots")[-1]["validation"]["balanced_accuracy"] > 0.8
    assert history(tmp_path / "runs/fresh")[-1]["train"].keys() > {"kl", "rewards/same_length", "rewards/no_repeats"}
    weights = load_file(tmp_path / "runs/fresh/model/model.safetensors")
    assert weights["gru.weight_hh_l0"].shape == (96, 32) and "backbone.model.module.0.weight" in weights
    results = [json.loads(line) for line in (tmp_path / "returns.jsonl").read_text().splitlines() if line[0] == "{"]
    assert [result["task"] for result in results] == ["classify", "report"]
    for result in results:
        assert result["returns"][-1] > result["returns"][0] + 0.04


def test_the_python_on_the_plugins_page(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
    exec(code, {"thoraxrl": thoraxrl})
    assert capsys.readouterr().out.startswith("1.0 This study:")
