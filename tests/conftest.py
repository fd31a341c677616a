import json
import os
import shutil
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from types import SimpleNamespace
from unittest.mock import patch

# Two test processes share two cores, and one thread makes results repeat to the last bit.
os.environ.update(OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1", CUDA_VISIBLE_DEVICES=os.environ.get("TEST_GPUS", ""))

import pytest
from hypothesis import HealthCheck, settings
from support import QUICK, SHARED

import thoraxrl
from thoraxrl.cli.main import main
from thoraxrl.data.phantoms import write_phantoms

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def quiet_and_private(tmp_path_factory):
    """No test, and no process that one starts, reports to Ray's makers or touches the user's home."""
    from thoraxrl.runs.cluster import quiet_environment, without_cluster

    cache = str(tmp_path_factory.mktemp("cache"))
    with quiet_environment() as quiet, patch.dict(os.environ, quiet, THORAXRL_CACHE=cache), without_cluster():
        yield


@pytest.fixture(autouse=True)
def without_java(request, monkeypatch):
    """Starting the Java METEOR takes ten seconds."""
    if "java" not in request.node.name:
        monkeypatch.setattr("thoraxrl.metrics.java_meteor.find_jar", lambda: None)


@pytest.fixture(scope="session")
def learnt(many, tmp_path_factory):
    """A run of each task that has learnt the phantoms. Tests that use it share the group "learnt"."""
    folder = tmp_path_factory.mktemp("learnt")
    for task in QUICK:
        thoraxrl.train(task, many, out=folder / task, preset="tiny", set={"hardware.precision": "float32"})
    return {task: folder / task for task in QUICK}


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real data is not in ../shared/data")
    return SHARED


def _phantoms(tmp_path_factory, studies):
    folder = tmp_path_factory.mktemp("phantoms") / "data"
    write_phantoms(folder, studies)
    return folder


@pytest.fixture(scope="session")
def few(tmp_path_factory):
    """35 training, 8 validation and 7 test studies."""
    return _phantoms(tmp_path_factory, 50)


@pytest.fixture(scope="session")
def many(tmp_path_factory):
    return _phantoms(tmp_path_factory, 500)


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """The files of 60 frontal phantoms that no run has seen."""
    folder = tmp_path_factory.mktemp("strangers")
    write_phantoms(folder, 60, seed=1)
    return sorted(folder.glob("images/*frontal.png"))


@pytest.fixture
def own(few, tmp_path):
    """A copy of the phantoms to damage."""
    return shutil.copytree(few, tmp_path / "own")


@pytest.fixture(scope="session")
def runs(few, tmp_path_factory):
    """A barely trained run of each task."""
    folder = tmp_path_factory.mktemp("runs")
    for task, quick in QUICK.items():
        thoraxrl.train(task, few, out=folder / task, preset="tiny", set=quick)
    return {task: folder / task for task in QUICK}


@pytest.fixture
def trials_in_this_process(monkeypatch):
    """Searches run their real trials one after another, with no cluster and no scheduler."""
    import thoraxrl.runs.loop  # noqa: F401  Before the patches, or it would keep them.
    from thoraxrl.search.space import point_name
    from thoraxrl.search.trial import Trial

    def run_trials(plan):
        plan = (
            replace(plan, search=plan.search.model_copy(update={"searcher": "random"}))
            if plan.search.searcher == "optuna"
            else plan
        )
        for point, seed in product(plan.search.points(), plan.search.seeds):
            trial, name = Trial.__new__(Trial), f"{point_name(point)}-seed{seed}"
            trial._trial_info = SimpleNamespace(trial_name=name)
            trial.setup({"trial": {"name": name, "point": point, "seed": seed}}, plan)
            while not trial.step()["done"]:
                pass
            trial.cleanup()
        return []

    monkeypatch.setattr("thoraxrl.search.tuner.run_trials", run_trials)
    monkeypatch.setattr("thoraxrl.runs.cluster.connected", lambda *_: nullcontext())
    monkeypatch.setattr("thoraxrl.runs.preflight.check_cluster", lambda recipe, *_, **__: recipe.hardware)
    monkeypatch.setattr("thoraxrl.runs.preflight.runs_at_once", lambda _: 1)


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        self._capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        printed = self._capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").out)

    def refusal(self, *arguments):
        printed = self(*arguments, status=2)
        assert printed.out == ""
        assert sum(line.startswith("Error: ") for line in printed.err.splitlines()) == 1
        return printed.err


@pytest.fixture
def cli(capsys):
    return Command(capsys)
