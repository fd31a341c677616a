import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import gymnasium
import psutil
import pytest
import ray
import yaml
from support import QUICK, ROOT, as_flags, history, python_path, wait_for

import thoraxrl
from thoraxrl.envs.report import ReportEnv
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.runs.cluster import local_cluster
from thoraxrl.storage.search_folder import SearchFolder


def search_file(tmp_path, task="classify", **values):
    (tmp_path / "search.yaml").write_text(yaml.safe_dump({"task": task, **values}))
    return tmp_path / "search.yaml"


def tune(tmp_path, data, task="classify", resume=False, **values):
    file = search_file(tmp_path, task, set=QUICK[task] | values.pop("set", {}), **values)
    return thoraxrl.tune(file, data, out=tmp_path / "out", preset="tiny", resume=resume)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"space": {"writer.memory_slot": [1, 2]}}, "Did you mean 'writer.memory_slots'?"),
        ({"space": {"writer.heads": [4, 5]}}, "not a multiple of heads"),
        ({"space": {"reward.penalty_exponent": [1, 2]}, "metric": "reward"}, "the reward cannot rank"),
        ({"space": {"writer.width": [32, 64]}, "scheduler": "pbt"}, "pbt cannot change 'writer.width'"),
        ({"space": {"writer.dropout": {"uniform": [0, 1]}}}, "must be random or optuna"),
        ({"space": {"writer.dropout": {"uniform": [0, 1]}}, "searcher": "optuna", "trials": 1}, "less than 1"),
    ],
)
def test_a_mistake_is_found_before_anything_runs(few, tmp_path, values, cause):
    with pytest.raises(UserError) as refusal:
        tune(tmp_path, few, "report", **values)
    assert cause in str(refusal.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("trials_in_this_process")
class TestRanking:
    def test_trials_that_differ_in_rl_are_never_ranked_by_the_stage_that_they_share(self, few, tmp_path):
        harmful = {"cross_entropy.epochs": 8, "policy_gradient.warmup": 0}
        result = tune(tmp_path, few, "report", space={"policy_gradient.learning_rate": [0.05, 0.5]}, set=harmful)
        for row in result["points"]:
            *shared, own = (entry["validation"]["text_score"] for entry in history(tmp_path / "out" / row["runs"][0]))
            assert row["mean"] == own < max(shared)

    def test_a_trial_whose_reward_raises_in_rl_fails_with_its_cause(self, few, tmp_path):
        key, reward = "reward.options.stand_ins:FailsInRl.how", {"reward.weights.stand_ins:FailsInRl": 1}
        result = tune(tmp_path, few, "report", space={key: ["raise", None]}, set=reward)
        assert [(row["point"][key], row["status"]) for row in result["points"]] == [
            (None, "finished"),
            ("raise", "failed"),
        ]
        assert "ZeroDivisionError: the stand-in went wrong" in result["points"][1]["cause"]
        assert "stand_ins.py, line" in result["errors"][0]

    def test_points_that_are_the_same_run_are_pointed_out(self, few, tmp_path):
        no_rl = QUICK["report"] | {"cross_entropy.epochs": 1, "policy_gradient.epochs": 0}
        with pytest.raises(UserError, match="are the same run"):
            thoraxrl.tune("reward-weights", few, out=tmp_path, preset="tiny", set=no_rl)
        result = thoraxrl.tune("report-ablation", few, out=tmp_path, preset="tiny", set=no_rl, seeds=1)
        assert '"with memory and RL"} are the same run' in result["warnings"][0]

    def test_resuming_keeps_best_yaml_whole_and_trains_again_a_trial_with_epochs_missing(self, few, tmp_path):
        values = {"space": {"td.discount": [0]}, "while_searching": {"priors.epochs": 0}}
        first = tune(tmp_path, few, **values)
        file = tmp_path / "out" / first["points"][0]["runs"][0] / "history.jsonl"
        file.write_bytes(file.read_bytes()[:-20])
        assert thoraxrl.tune(tmp_path / "search.yaml", out=tmp_path / "out", resume=True) == first
        assert [entry["stage"] for entry in history(file.parent)] == ["td", "td"]
        assert yaml.safe_load((tmp_path / "out/best.yaml").read_text())["priors"]["epochs"] == 1


@pytest.mark.xdist_group("searches")
class TestOnOneCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def own_cluster(cls):
        with patch.dict(os.environ, PYTHONPATH=python_path(ROOT / "tests")), local_cluster(num_cpus=2):
            yield

    def test_optuna_varies_a_plugins_setting_and_trials_share_their_first_stage(self, few, tmp_path):
        space = {
            "reward.weights.stand_ins:WordReward": {"uniform": [1, 9]},
            "reward.options.stand_ins:WordReward.word": ["mass", "is"],
        }
        arguments = {"space": space, "searcher": "optuna"}
        first = tune(tmp_path, few, "report", trials=1, **arguments)
        result = tune(tmp_path, few, "report", trials=2, resume=True, **arguments)
        assert result["metric"] == "text_score"
        assert len(result["points"]) == 2
        assert first["points"][0] in result["points"]
        best = tmp_path / "out" / result["points"][0]["runs"][0]
        thoraxrl.train("report", config=tmp_path / "out/best.yaml", out=tmp_path / "again")
        assert history(best)[-1] == history(tmp_path / "again")[-1]

    def test_asha_stops_a_poor_trial_and_a_failed_one_ranks_last(self, few, tmp_path):
        space, one_at_a_time = (
            {"td.learning_rate": [3e-3, 1e30, 1e-9]},
            {"td.epochs": 9, "hardware.cpus_per_learner": 2},
        )
        result = tune(tmp_path, few, space=space, scheduler="asha", grace_epochs=4, set=one_at_a_time)
        assert [(row["point"]["td.learning_rate"], row["status"]) for row in result["points"]] == [
            (3e-3, "finished"),
            (1e-9, "stopped"),
            (1e30, "failed"),
        ]
        assert "not finite" in result["errors"][0]

    def test_a_trial_whose_process_dies_fails_and_a_scripts_environment_reaches_the_trials(self, few, tmp_path):
        key = "reward.options.stand_ins:FailsInRl.how"
        settings = {"reward.weights.stand_ins:FailsInRl": 1, "checkpoints.restarts": 0, "env.id": "InScript-v0"}
        with patch.dict(gymnasium.registry):
            gymnasium.register(
                "InScript-v0",
                lambda data, split, image_size, text, reward: ReportEnv(data, split, image_size, text, reward),
            )
            result = tune(tmp_path, few, "report", space={key: ["die", None]}, set=settings)
        assert [(row["point"][key], row["status"]) for row in result["points"]] == [
            (None, "finished"),
            ("die", "failed"),
        ]
        assert result["points"][1]["cause"]

    def test_a_busy_cluster_is_not_awaited_for_ever(self, few, tmp_path):
        held = ray.util.placement_group([{"CPU": 2}])
        ray.get(held.ready())
        with pytest.raises(TrainingError, match="No trial could start"):
            tune(tmp_path, few, space={"td.discount": [0]}, set={"hardware.wait_seconds": 1})
        ray.util.remove_placement_group(held)

    def test_pbt_copies_the_better_trial_into_the_worse(self, few, tmp_path):
        settings = {"td.epochs": 8, "priors.epochs": 0}
        result = tune(
            tmp_path, few, space={"td.learning_rate": [3e-3, 1e-9]}, scheduler="pbt", grace_epochs=5, set=settings
        )
        better, worse = (history(folder.path) for folder, _ in SearchFolder(tmp_path / "out").trials())
        assert better[:5] == worse[:5]
        assert len(better) == len(worse) == 8
        assert {row["status"] for row in result["points"]} == {"finished"}


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.usefixtures("trials_in_this_process")
@pytest.mark.slow
def test_a_killed_or_interrupted_search_leaves_nothing_behind_and_resumes(cli, few, runs, tmp_path):
    file, out = search_file(tmp_path, space={"td.discount": [0.5, 0.1, 0.9, 0.3]}), tmp_path / "out"
    command = [sys.executable, "-m", "thoraxrl", "tune", file, few, "--out", out, "--preset=tiny", "--json", "--resume"]
    command += as_flags(QUICK["classify"] | {"hardware.cpus_per_learner": os.cpu_count()})

    def stopped_by(number, finished):
        """Its exit status and what it said. Ray's socket paths would not fit in pytest's folder."""
        with (
            tempfile.TemporaryDirectory(dir="/tmp", prefix="") as temporary,
            subprocess.Popen(
                command, stderr=subprocess.PIPE, text=True, env=os.environ | {"RAY_TMPDIR": temporary}
            ) as process,
        ):
            wait_for(
                lambda: (
                    process.poll() is not None
                    or sum(r.status == "finished" for _, r in SearchFolder(out).trials()) >= finished
                )
            )
            started = psutil.Process(process.pid).children(recursive=True)
            assert len(started) > 5
            assert any(Path(temporary).iterdir())
            process.send_signal(number)
            said = process.communicate()[1]
            wait_for(lambda: not any(map(alive, started)), seconds=20)
            assert [*Path(temporary).iterdir(), *out.glob(".partial*")] == []
        return process.returncode, said

    assert stopped_by(signal.SIGKILL, 1)[0] == -signal.SIGKILL
    done = SearchFolder(out).trials()[0][0]
    written = (done.model / "model.safetensors").stat().st_mtime_ns
    status, said = stopped_by(signal.SIGTERM, 2)
    assert (status, "--resume" in said) == (130, True)
    result = json.loads(cli(*command[3:]).out)
    assert [row["status"] for row in result["points"]] == ["finished"] * 4
    assert (done.model / "model.safetensors").stat().st_mtime_ns == written
    assert history(done.path) == history(runs["classify"])
