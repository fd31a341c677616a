"""Several learners, several nodes, and a cluster that keeps to itself."""

import asyncio
import gc
import ipaddress
import os
import socket
from functools import partial
from pathlib import Path
from unittest.mock import Mock, patch

import gymnasium
import psutil
import pytest
import ray
import torch
from ray import tune
from ray.cluster_utils import Cluster
from ray.exceptions import RaySystemError
from ray.rllib.algorithms.algorithm import Algorithm
from stand_ins import Hungry
from support import (
    QUICK,
    ROOT,
    as_flags,
    built,
    differing,
    history,
    last_state,
    python_path,
    quick_config,
    quick_recipe,
    wait_for,
)

import thoraxrl
from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.runs import cluster
from thoraxrl.runs.training_run import open_algorithm
from thoraxrl.storage.run_folder import RunFolder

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
WITH_FINDINGS = {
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
        with (
            patch.dict(os.environ, HOME=str(home), PYTHONPATH=python_path(ROOT / "tests")),
            cluster.local_cluster(num_cpus=2),
        ):
            yield home

    @pytest.mark.parametrize(("task", "extras"), [("report", {}), ("classify", {}), ("report", WITH_FINDINGS)])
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
                assert two.train()["validation"] == pytest.approx(one.train()["validation"], abs=1e-5, nan_ok=True)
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

    def test_two_learners_share_the_work_on_the_features(self, few):
        def count_images(learner):
            def counted(pixels, encode=learner.envs._features._encode):
                learner.images += len(pixels)
                return encode(pixels)

            learner.images, learner.envs._features._encode = 0, counted

        recipe = quick_recipe("report", few, **{"hardware.learners": 2, "backbone.frozen": True, "seed": 1801})
        with open_algorithm(recipe, fits_later=True) as algorithm:
            algorithm.learner_group.each(count_images)
            algorithm.get_ready()
            algorithm.train()
            first, second = algorithm.learner_group.each(lambda learner: learner.images - 1)
            assert first + second == sum(len(study.images) for study in algorithm.task.studies("train"))
            assert abs(first - second) <= 1

    def test_one_learner_can_run_out_of_memory_while_the_other_does_not(self, few, runs):
        def starve(learner, most):
            for rule in learner.rules.values():
                rule.augmented_views = partial(Hungry(most).augmented_views, rule)

        with open_algorithm(quick_recipe("classify", few, **{"hardware.learners": 2})) as algorithm:
            algorithm.learner_group.map(starve, [100, 1])
            for calm in history(runs["classify"]):
                assert algorithm.train()["train"] == pytest.approx(calm["train"], abs=1e-4)
            algorithm.learner_group.map(starve, [100, 0])
            algorithm.progress.stage = 0
            with pytest.raises(TrainingError, match=r"ran out of memory\. Lower images\.size"):
                algorithm.training_step()

    def test_rllibs_interface_holds_with_remote_learners(self, few, runs, tmp_path):
        def count(*, metrics_logger, **_):
            metrics_logger.log_value("ended", 1, reduce="sum")

        config = quick_config("classify", few).learners(num_learners=2).callbacks(on_episode_end=count)
        with built(config.training(train_batch_size_per_learner=8)) as algorithm:
            sampled = [algorithm.train()["env_runners"] for _ in range(2)]
            algorithm.save_to_path(tmp_path)
            weights = algorithm.get_module().network.state_dict()
            assert not differing(weights, algorithm.learner_group.first(lambda own: own.network_weights()))
        assert [(each["ended"], each["num_episodes"]) for each in sampled] == [(18, 18)] * 2
        with built(Algorithm.from_checkpoint(tmp_path)) as algorithm:
            assert len(algorithm.learner_group) == 2
            assert algorithm.train()["train"] == pytest.approx(history(runs["classify"])[-1]["train"], abs=1e-4)

    def test_a_tuner_gives_setters_their_values_and_a_stock_stopper_its_counts(self, few, tmp_path):
        config = quick_config("classify", few).training(lr=tune.grid_search([1e-3, 1e-9]))
        options = tune.RunConfig(storage_path=str(tmp_path), stop={"num_env_steps_sampled_lifetime": 70}, verbose=0)
        results = tune.Tuner(config.algo_class, param_space=config, run_config=options).fit()
        assert [result.metrics["training_iteration"] for result in results] == [2, 2]
        best = results.get_best_result("env_runners/episode_return_mean", "max")
        assert best.config["lr"] == RunFolder(best.checkpoint.path).read_recipe().td.learning_rate
        assert results[0].metrics["train"]["loss"] < results[1].metrics["train"]["loss"]
        assert thoraxrl.load(best.checkpoint.path).predict(next(few.glob("images/*frontal.png")))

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
    with patch.dict(os.environ, PYTHONPATH=python_path(ROOT / "tests")):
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
