"""Several learners, several nodes, and a cluster that keeps to itself."""

import asyncio
import gc
import ipaddress
import os
import socket
from pathlib import Path
from unittest.mock import Mock, patch

import gymnasium
import psutil
import pytest
import ray
import torch
from ray.cluster_utils import Cluster
from ray.exceptions import RaySystemError
from support import QUICK, ROOT, as_flags, differing, history, last_state, quick_recipe, wait_for

import thoraxrl
from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs import cluster
from thoraxrl.runs.preflight import node_problem, plan_learners
from thoraxrl.runs.training_run import open_algorithm

# 35 studies in batches of 17 end with a batch of one, which leaves the second learner nothing.
UNEVEN = {
    "report": {"cross_entropy": {"epochs": 1, "batch_size": 17}, "policy_gradient.batch_size": 17},
    "classify": {
        "env.id": "stand_ins:MostlyIgnored",
        "episode_length": 1,
        "priors.batch_size": 17,
        "td": {"epochs": 1, "batch_size": 2},
    },
}
WITH_CALLER = {
    "backbone.standardise": True,
    "backbone.frozen": True,
    "writer": {"calls_findings": True, "whole_sentences": True},
    "augment.one_view": 0.5,
}


def mishap(kind, tmp_path):
    options = {"mishap": kind, "flag": str(tmp_path / "flag"), "at": 9}
    return QUICK["classify"] | {"env": {"id": "stand_ins:Mishap", "options": options}, "checkpoints.every_seconds": 0}


def gradients_of(learner):
    return {name: weight.grad for name, weight in learner.network.named_parameters() if weight.grad is not None}


@pytest.mark.xdist_group("one node")
class TestOnOurCluster:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def own_cluster(cls, tmp_path_factory):
        home = tmp_path_factory.mktemp("home")
        # The probe stays off even so: the cluster is started with a home of its own.
        with patch.dict(os.environ, HOME=str(home), PYTHONPATH=str(ROOT / "tests")), cluster.local_cluster(num_cpus=2):
            yield home

    @pytest.mark.parametrize(("task", "extras"), [("report", {}), ("classify", {}), ("report", WITH_CALLER)])
    def test_two_learners_match_one(self, few, task, extras, own_cluster):
        changes = UNEVEN[task] | extras | {"augment.kind": "jitter", "data.validation_fraction": 0.5}
        recipes = [quick_recipe(task, few, **changes, **{"hardware.learners": count}) for count in (1, 2)]
        with open_algorithm(recipes[0]) as one, open_algorithm(recipes[1]) as two:
            two.after_update = lambda: seen.append(two.learner_group.first(gradients_of))
            one.after_update = lambda: wanted.append(
                {k: g.clone() for k, g in one.learner_group.first(gradients_of).items()}
            )
            one.validation_batches = two.validation_batches = [[key] for key in one.validation_batches[0]]
            seen, wanted = [], []
            while not one.finished:
                assert two.train()["validation"] == pytest.approx(one.train()["validation"], abs=1e-5)
            torch.testing.assert_close(seen, wanted, atol=1e-5, rtol=0)
            weights = two.learner_group.map(lambda learner, _: learner.network_weights(), [0, 1])
            assert not differing(*weights)
            # Forced words leave some gradients that are all rounding error, which Adam magnifies.
            alone = one.learner_group.first(lambda own: own.network_weights())
            torch.testing.assert_close(weights[0], alone, atol=1e-4 if extras else 1e-5, rtol=0)

            sockets = [each for child in psutil.Process().children(True) for each in listening(child)]
            assert len(sockets) > 5
            assert [each for each in sockets if not is_loopback(each)] == []
        assert list(own_cluster.iterdir()) == []

    def test_a_workers_exception_stops_the_run_with_its_cause(self, cli, few, tmp_path):
        flags = as_flags(mishap("exception", tmp_path))
        printed = cli(
            "train", "classify", few, "--out", tmp_path / "run", "--preset=tiny", "--learners=2", *flags, status=1
        )
        assert "ZeroDivisionError: the stand-in went wrong" in printed.err
        assert last_state(tmp_path / "run")

    def test_an_id_that_a_script_registered_reaches_the_learners(self, few, runs, tmp_path):
        class InScript(ClassificationEnv):
            def close(self):
                (tmp_path / f"closed-{os.getpid()}").touch()

        with patch.dict(gymnasium.registry):
            gymnasium.register("InScript-v0", InScript)
            thoraxrl.train(
                "classify",
                few,
                out=tmp_path / "run",
                preset="tiny",
                set=QUICK["classify"],
                env="InScript-v0",
                learners=2,
            )
        assert history(tmp_path / "run")[-1]["train"] == pytest.approx(history(runs["classify"])[-1]["train"], abs=1e-4)
        assert len(list(tmp_path.glob("closed-*"))) == 3

    def test_a_learner_that_cannot_be_built_stops_the_run_and_leaves_nothing_to_call_ray_later(self, few, tmp_path):
        with pytest.raises(TrainingError, match="the stand-in cannot be built") as failure:
            thoraxrl.train("classify", few, out=tmp_path, preset="tiny", agent="stand_ins:BadPrior", learners=2)
        wait_for(lambda: ray.available_resources().get("CPU") == 2, seconds=20)
        with patch("ray._private.auto_init_hook.auto_init_ray") as any_call_to_ray:
            del failure
            gc.collect()
        assert not any_call_to_ray.called

    def test_an_impossible_request_is_refused_and_a_busy_cluster_is_not_awaited_for_ever(self, few, tmp_path):
        with pytest.raises(UserError, match=r"can never hold 2 learners of 1 CPUs and 1 GPUs each.*2 CPUs and 0 GPUs"):
            thoraxrl.train("classify", few, out=tmp_path, preset="tiny", learners=2, gpus_per_learner=1)
        held = ray.util.placement_group([{"CPU": 2}])
        ray.get(held.ready())
        with pytest.raises(TrainingError, match="still had no room"):
            thoraxrl.train("classify", few, out=tmp_path, preset="tiny", learners=2, set={"hardware.wait_seconds": 1})
        ray.util.remove_placement_group(held)
        assert all(group["state"] == "REMOVED" for group in ray.util.placement_group_table().values())


def listening(process):
    try:
        return [(process.name(), each.laddr.ip) for each in process.net_connections() if each.status == "LISTEN"]
    except psutil.Error:
        return []


def is_loopback(entry):
    return ipaddress.ip_address(entry[1].removeprefix("::ffff:")).is_loopback


def test_two_nodes_train_together_and_outlive_the_loss_of_one(few, runs, tmp_path, capsys):
    with patch.dict(os.environ, PYTHONPATH=str(ROOT / "tests")):
        checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
        nodes = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False, "_system_config": checks}
        )
        try:
            nodes.add_node(num_cpus=1)
            settings = mishap("node", tmp_path) | {"env.options.spared": nodes.head_node.node_id}
            thoraxrl.train(
                "classify", few, out=tmp_path / "run", preset="tiny", set=settings, address=nodes.address, learners=2
            )
        finally:
            nodes.shutdown()
    printed = capsys.readouterr().err
    assert "Starting again from the last checkpoint (1 of 3)" in printed
    assert "Resuming after update 4" in printed
    for ours, calm in zip(history(tmp_path / "run"), history(runs["classify"]), strict=True):
        assert ours["train"] == pytest.approx(calm["train"], abs=1e-4)


def test_nothing_starts_a_cluster_with_rays_defaults(few):
    with patch.object(ray, "init", side_effect=AssertionError("Ray was started")):
        with pytest.raises(RaySystemError, match="not been started"), cluster.without_cluster():
            ray.put(1)
        with (
            patch("ray._private.auto_init_hook.enable_auto_connect", True),
            pytest.raises(UserError, match="local_cluster"),
            open_algorithm(quick_recipe("classify", few, **{"hardware.learners": 2})),
        ):
            pass


def test_under_our_settings_rays_usage_module_contacts_nothing(tmp_path):
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    def requests_made(variables):
        """Ray's own start-up code for the head node, with every way out replaced by a mock."""
        head = Mock(usage_stats_enabled=False, _report_disabled_usage_async=Mock(side_effect=lambda: asyncio.sleep(0)))
        with (
            patch.dict(os.environ, variables),
            patch("requests.Session.send", side_effect=OSError) as send,
            patch("requests.get", send),
        ):
            asyncio.run(UsageStatsHead.run(head))
        return send.call_count

    assert requests_made({"HOME": str(tmp_path)}) > 0
    started = {}

    def record(*arguments, **options):
        started.update(os.environ, requests=requests_made({}), address=ray.util.get_node_ip_address())

    loud = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "1", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1"}
    with patch.dict(os.environ, loud), patch.object(ray, "init", record), cluster.local_cluster():
        assert Path.home() == tmp_path
    assert (started["requests"], started["address"]) == (0, "127.0.0.1")
    assert (started["RAY_USAGE_STATS_ENABLED"], started["RAY_USAGE_STATS_REPORT_URL"]) == ("0", "off:")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("nodes", "learners", "share"),
    [([{"CPU": 2}], 3, (0.5, 0)), ([{"CPU": 64}, {"CPU": 8, "GPU": 2}], 2, (4, 1)), ([{"CPU": 64}], 2, (8, 0))],
)
def test_learners_get_an_equal_share(nodes, learners, share):
    planned = plan_learners(HardwareSettings(learners=learners), nodes)
    assert (planned.cpus_per_learner, planned.gpus_per_learner) == share


def test_a_node_says_what_it_lacks(few, tmp_path):
    recipe, marker, images = quick_recipe("classify", few), tmp_path / "marker", [str(few / "annotation.json")]
    assert "is not shared" in node_problem(recipe, images, marker)
    marker.touch()
    assert node_problem(recipe, images, marker) is None
    assert "elsewhere.png cannot be read" in node_problem(recipe, ["elsewhere.png"], marker)
    for change, cause in (
        ({"backbone.weights": "absent.bin"}, "absent.bin"),
        ({"env.id": "absent:Env"}, "cannot be imported"),
    ):
        assert cause in node_problem(quick_recipe("classify", few, **change), images, marker)


def test_a_dead_address_and_a_doomed_output_folder_are_refused_at_once(cli, few, tmp_path, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        message = cli.refusal(
            "train", "classify", few, "--out", tmp_path / "run", "--preset=tiny", "--address", address
        )
    assert f"No Ray cluster can be joined at {address}" in message
    monkeypatch.setenv(cluster.JOB_VARIABLE, "{}")
    message = cli.refusal("train", "classify", few, "--out", tmp_path / "working_dir_files/run", "--preset=tiny")
    assert "which Ray deletes" in message
