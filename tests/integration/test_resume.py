"""No lost work."""

import json
import resource
import shutil
import signal
import subprocess
import sys

import pytest
from support import QUICK, ROOT, annotation_of, differing, flipped_bit, history, last_state, quick_recipe

import thoraxrl
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.runs.training_run import open_algorithm
from thoraxrl.storage.run_folder import RunFolder

EVERY_UPDATE = {"checkpoints.every_seconds": 0}
LONG = {
    "report": {
        "cross_entropy": {"epochs": 1, "batch_size": 4},
        "policy_gradient": {"epochs": 4, "batch_size": 4},
        "writer.dropout": 0.1,
    },
    "classify": {
        "priors": {"epochs": 1, "batch_size": 4},
        "td": {"epochs": 6, "batch_size": 4, "target_every": 7},
        "classifier.dropout": 0.1,
    },
}


def train(data, out, resume=False, **changes):
    return thoraxrl.train("classify", data, out=out, preset="tiny", set=QUICK["classify"] | changes, resume=resume)


def mishap(kind, tmp_path):
    return {"env": {"id": "stand_ins:Mishap", "options": {"mishap": kind, "flag": str(tmp_path / "flag"), "at": 9}}}


@pytest.mark.parametrize("task", ["report", "classify"])
def test_kill_9_at_any_moment_changes_nothing(few, tmp_path, task):
    settings = QUICK[task] | LONG[task] | {"augment.kind": "jitter"}
    thoraxrl.train(task, few, out=tmp_path / "calm", preset="tiny", set=settings)
    arguments = [task, few, tmp_path / "killed", json.dumps(settings | EVERY_UPDATE), "9"]
    done = subprocess.run([sys.executable, ROOT / "tests/killer.py", *arguments], capture_output=True)
    outcome = json.loads(done.stdout)
    assert outcome["status"] == 0, done.stderr
    assert all(kill["killed"] for kill in outcome["landed"])
    assert any(kill["in_write"] for kill in outcome["landed"])
    assert not differing(last_state(tmp_path / "calm"), last_state(tmp_path / "killed"))
    assert history(tmp_path / "calm") == history(tmp_path / "killed")
    for file in ("model/model.safetensors", "model/model.json"):
        assert (tmp_path / "calm" / file).read_bytes() == (tmp_path / "killed" / file).read_bytes()
    assert len(list((tmp_path / "killed/checkpoints").iterdir())) == 2


@pytest.mark.parametrize(("name", "stop"), [("SIGINT", KeyboardInterrupt), ("SIGTERM", SystemExit)])
def test_a_signal_saves_first(few, runs, tmp_path, name, stop):
    before = signal.getsignal(signal.Signals[name])
    with pytest.raises(stop):
        train(few, tmp_path / "run", **mishap(name, tmp_path))
    assert signal.getsignal(signal.Signals[name]) == before
    state = json.loads((max((tmp_path / "run/checkpoints").iterdir()) / "state.json").read_text())
    assert state["progress"]["updates"] == 5
    thoraxrl.train("classify", out=tmp_path / "run", resume=True)
    assert not differing(last_state(tmp_path / "run"), last_state(runs["classify"]))


def test_a_nan_stops_the_run_and_spares_the_checkpoint(few, runs, tmp_path):
    with pytest.raises(TrainingError, match="not finite at update 2 of the td stage"):
        train(few, tmp_path / "run", **mishap("nan", tmp_path), **EVERY_UPDATE)
    thoraxrl.train("classify", out=tmp_path / "run", resume=True)
    assert not differing(last_state(tmp_path / "run"), last_state(runs["classify"]))


def test_a_full_disk_stops_the_run_and_spares_the_checkpoint(cli, few, runs, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(few, tmp_path / "run", **mishap("SIGINT", tmp_path))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, limits[1]))  # room for the model, and not for a checkpoint
    try:
        message = cli("train", "classify", "--out", tmp_path / "run", "--resume", status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "state.safetensors" in message
    assert "File too large" in message
    thoraxrl.train("classify", out=tmp_path / "run", resume=True)
    assert not differing(last_state(tmp_path / "run"), last_state(runs["classify"]))


@pytest.mark.parametrize("file", ["state.safetensors", "state.json", "manifest.json"])
def test_a_damaged_checkpoint_is_passed_over(runs, tmp_path, file):
    run = shutil.copytree(runs["classify"], tmp_path / "run")

    flipped_bit(max((run / "checkpoints").iterdir()) / file, -5)
    thoraxrl.train("classify", out=run, resume=True)
    assert not differing(last_state(run), last_state(runs["classify"]))
    for checkpoint in (run / "checkpoints").iterdir():
        flipped_bit(checkpoint / file, -5)
    with pytest.raises(UserError, match="Every checkpoint"):
        thoraxrl.train("classify", out=run, resume=True)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(UserError, match="will not be overwritten"):
        thoraxrl.train("classify", out=run, resume=True)


def test_two_runs_cannot_write_one_folder(few, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(UserError, match="Another process is writing"):
        train(few, tmp_path)


def test_resuming_with_other_data_or_another_architecture_is_refused(own, runs, tmp_path):
    run = shutil.copytree(runs["classify"], tmp_path / "run")
    with pytest.raises(UserError, match=r"classifier\.layers was 2 and is now 3"):
        train(own, run, resume=True, **{"classifier.layers": 3})
    train(own, run, resume=True)  # The same data in another place is the same data.
    with annotation_of(own) as annotation:
        annotation["train"][0]["finding_labels"] = ["Cardiomegaly", "Effusion", "Mass", "Pneumothorax"]
    with pytest.raises(UserError, match="the digest of the train labels was"):
        train(own, run, resume=True)


def test_a_finished_checkpoint_goes_on_under_a_recipe_with_more_epochs(few, tmp_path):
    with open_algorithm(quick_recipe("report", few, **{"policy_gradient.epochs": 0})) as algorithm:
        assert [algorithm.train()["done"] for _ in range(2)] == [False, True]
        algorithm.save_to_path(tmp_path)
    with open_algorithm(quick_recipe("report", few)) as algorithm:
        algorithm.restore_from_path(tmp_path)
        assert algorithm.train()["stage"] == "policy_gradient"


def test_a_restored_algorithm_obeys_its_own_recipe_and_refuses_another_network(few, tmp_path):
    with open_algorithm(quick_recipe("report", few)) as algorithm:
        algorithm.training_step()
        algorithm.save_to_path(tmp_path)
    faster = {"cross_entropy": {"learning_rate": 0.5, "schedule": "constant"}}
    with open_algorithm(quick_recipe("report", few, **faster)) as algorithm:
        algorithm.restore_from_path(tmp_path)
        algorithm.training_step()
        assert algorithm.learner_group.first(lambda learner: learner.optimiser.adam.param_groups[0]["lr"]) == 0.5
    with open_algorithm(quick_recipe("report", few, **{"writer.memory_slots": 1})) as algorithm:
        with pytest.raises(UserError, match=r"writer\.memory_slots was 3 and is now 1"):
            algorithm.restore_from_path(tmp_path)
        assert algorithm.progress.updates == 0
