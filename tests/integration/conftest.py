import gc
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from itertools import product
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from support import QUICK, ROOT, python_path, shell

import thoraxrl
from thoraxrl.html import pages

SHORTER_DEMO = {
    "report": {"hardware.precision": "float32", "cross_entropy.epochs": 6, "policy_gradient.epochs": 1},
    "classify": {"hardware.precision": "float32", "priors.epochs": 1, "td.epochs": 2},
}


@pytest.fixture(scope="session", autouse=True)
def warm_start():
    """Ray's workers and the manual's commands are forked from a process that has imported torch."""
    folder = ROOT / "tests/warm_start"
    with (
        tempfile.TemporaryDirectory() as scratch,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        patch.dict(os.environ, PYTHONPATH=python_path(folder), WARM_START=f"{scratch}/socket"),
    ):
        listener.bind(os.environ["WARM_START"])
        listener.listen()
        command = [sys.executable, "-u", folder / "server.py", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as server:
            yield
            server.kill()


@pytest.fixture(autouse=True)
def collected():
    """A stopped Algorithm is a cycle that holds its network."""
    yield
    gc.collect()


@pytest.fixture(autouse=True)
def without_curves(request, monkeypatch):
    """Drawing them takes longer than most of these trainings."""
    if "page" not in request.node.name:
        monkeypatch.setattr(pages, "learning_curves", lambda _: ("Learning curves", "data:,"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """`thoraxrl demo`, run from a built wheel outside the checkout. Tests that use it share the group "learnt"."""
    folder = tmp_path_factory.mktemp("demo")
    # Half the epochs, in a precision that is quicker for networks as small as these.
    (folder / "shorter.py").write_text(
        "import runpy, thoraxrl.commands.demo as demo\n"
        "assert '/site/' in demo.__file__\n"
        f"train, settings = demo.train, {SHORTER_DEMO}\n"
        "demo.train = lambda task, *data, **options: train(task, *data, **options, set=settings[task])\n"
        "runpy.run_path('site/bin/thoraxrl', run_name='__main__')\n"
    )
    script = f"""
    python -m build --no-isolation --outdir dist "{ROOT}" >&2
    pip install --no-deps --no-index --target site dist/*.whl >&2
    PYTHONPATH=$PWD/site:$PYTHONPATH python shorter.py demo --json
    """
    done = shell(script, folder)
    return SimpleNamespace(folder=folder, result=json.loads(done.stdout), said=done.stderr)


@pytest.fixture(scope="session")
def learnt(demo):
    """A run of each task that has learnt the phantoms, and their `data`."""
    return {name: demo.folder / "thoraxrl-demo" / name for name in (*QUICK, "data")}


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
