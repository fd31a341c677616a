"""The manual's commands, run as they are written. Only the size of the training is cut down."""

import importlib
import json
import os
import re
import shlex
import shutil
import socket
from operator import attrgetter

import pytest
import yaml
from support import BIN, QUICK, ROOT, as_flags, history, manual_commands, shell

import thoraxrl
from thoraxrl.storage.search_folder import SearchFolder

SMALLER = """#!/usr/bin/env bash
case "$*" in
  *--env*) exec {command} "$@" --set images.size=32 ;;
  train\\ report*) exec {command} "$@" {report} ;;
  tune\\ memory*) exec {command} "$@" {report} --set policy_gradient.epochs=0 --seeds 1 ;;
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
    path = os.pathsep.join(map(str, (tmp_path / "bin", BIN, os.environ["PATH"])))
    return lambda page, **variables: shell(manual_commands(page), tmp_path, PATH=path, DATA=few, **variables)


def test_the_cluster_page(follow, runs, tmp_path, tmp_path_factory):
    ports = {name: free_port() for name in ("PORT", "JOBS_PORT", "AGENT_PORT")}
    follow("cluster.md", HOME=tmp_path_factory.mktemp("home"), **ports)
    for run, task in (("two", "report"), ("job", "classify")):
        for ours, alone in zip(history(tmp_path / "runs" / run), history(runs[task]), strict=True):
            assert ours["train"] == pytest.approx(alone["train"], abs=1e-3)
    assert yaml.safe_load((tmp_path / "runs/slots/best.yaml").read_text())["writer"]["memory_slots"] == 0


def test_the_searches_page(follow, tmp_path):
    printed = follow("searches.md").stdout
    assert "Best discount" in printed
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
    follow("plugins.md", PYTHONPATH=tmp_path / "site", **offline)
    assert history(tmp_path / "runs/spots")[-1]["validation"]["mean_auc"] > 0.9
    assert "symmetry" in (tmp_path / "runs/spots/model/model.json").read_text()
    assert history(tmp_path / "runs/fresh")[-1]["stage"] == "policy_gradient"
    results = [json.loads(line) for line in (tmp_path / "returns.jsonl").read_text().splitlines() if line[0] == "{"]
    assert [result["task"] for result in results] == ["classify", "report"]
    for result in results:
        assert result["returns"][-1] > result["returns"][0] + 0.04


def test_the_python_on_the_plugins_page(capsys):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
    exec(code, {"thoraxrl": thoraxrl})
    assert capsys.readouterr().out.startswith("1.0 This study:")


def test_the_settings_page_is_up_to_date():
    from scripts.write_settings_page import PAGE, page

    assert PAGE.read_text() == page(), "run scripts/write_settings_page.py"


def test_the_methods_page_names_functions_that_exist():
    rows = re.findall(r"`([\w/]+)\.py`: (.*) \|", (ROOT / "docs/methods.md").read_text())
    assert len(rows) > 10
    for path, names in rows:
        module = importlib.import_module(f"thoraxrl.{path.replace('/', '.')}")
        assert all(callable(attrgetter(name)(module)) for name in re.findall(r"`(.+?)`", names))
