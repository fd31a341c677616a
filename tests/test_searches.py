import json
import os
import signal
import subprocess
import sys
from unittest.mock import patch

import pytest
import ray
import yaml
from support import QUICK, ROOT, as_flags, history, wait_for

import thoraxrl
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.runs.cluster import local_cluster
from thoraxrl.runs.search.folder import SearchFolder
from thoraxrl.runs.search.space import Search


def search_file(tmp_path, task="classify", **values):
    (tmp_path / "search.yaml").write_text(yaml.safe_dump({"task": task, **values}))
    return tmp_path / "search.yaml"


def tune(tmp_path, data, task="classify", resume=False, **values):
    file = search_file(tmp_path, task, set=QUICK[task] | values.pop("set", {}), **values)
    return thoraxrl.tune(file, data, out=tmp_path / "out", preset="tiny", resume=resume)


def test_random_points_keep_to_their_ranges_and_more_trials_only_add():
    space = {"a": {"log_uniform": [1e-4, 1]}, "b": {"integer": [1, 3]}, "c": {"choice": ["x", None]}}
    few, more = (Search(task="report", searcher="random", trials=n, space=space).points() for n in (5, 200))
    assert more[:5] == few
    assert ({point["b"] for point in more}, {point["c"] for point in more}) == ({1, 2, 3}, {"x", None})
    assert 70 < sum(1e-4 <= point["a"] < 1e-2 for point in more) < 130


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


@pytest.mark.xdist_group("searches")
class TestOnOneCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def own_cluster(cls):
        with patch.dict(os.environ, PYTHONPATH=str(ROOT / "tests")), local_cluster(num_cpus=2):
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


def test_an_interrupted_search_resumes(few, runs, tmp_path):
    file, out = search_file(tmp_path, space={"td.discount": [0.5, 0.1, 0.9]}), tmp_path / "out"
    command = [sys.executable, "-m", "thoraxrl", "tune", file, few, "--out", out, "--preset=tiny", "--json"]
    command += as_flags(QUICK["classify"] | {"hardware.cpus_per_learner": os.cpu_count()})
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        wait_for(
            lambda: process.poll() is not None or any(r.status == "finished" for _, r in SearchFolder(out).trials())
        )
        process.send_signal(signal.SIGTERM)
        assert "--resume" in process.communicate()[1]
    assert process.returncode == 130
    done = SearchFolder(out).trials()[0][0]
    written = (done.model / "model.safetensors").stat().st_mtime_ns
    result = json.loads(subprocess.run([*command, "--resume"], stdout=subprocess.PIPE, check=True).stdout)
    assert [row["status"] for row in result["points"]] == ["finished"] * 3
    assert (done.model / "model.safetensors").stat().st_mtime_ns == written
    assert history(done.path) == history(runs["classify"])
