"""Each test fails when Ray changes a private name that thoraxrl/policies/ray_internals.py relies on."""

import ast
import inspect
import logging
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, patch

import pytest
import ray
from ray._private import auto_init_hook, ray_constants
from ray._raylet import AuthenticationTokenLoader
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner_group import LearnerGroup
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.train._internal.backend_executor import BackendExecutor
from ray.tune import Trainable, register_env
from support import ROOT

from thoraxrl.policies import ray_internals


class Reached(Exception):
    pass


def test_no_other_file_imports_a_private_name_of_rays_or_a_mock():
    for file in {*(ROOT / "thoraxrl").rglob("*.py")} - {ROOT / "thoraxrl/policies/ray_internals.py"}:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
                    assert not (name.startswith("ray.") and "._" in name), file
                    assert "mock" not in name, file


def test_no_implicit_cluster_stops_the_start_that_any_call_would_make():
    with patch.object(auto_init_hook, "enable_auto_connect", True), patch.object(ray, "init", side_effect=Reached):
        with pytest.raises(Reached):
            ray.put(1)
        with ray_internals.no_implicit_cluster(), pytest.raises(ray.exceptions.RaySystemError):
            ray.put(1)


def test_no_implicit_cluster_stops_the_search_for_an_outward_address():
    with (
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", True),
        patch("ray._private.services.node_ip_address_from_perspective", side_effect=Reached),
    ):
        with pytest.raises(Reached):
            ray.util.get_node_ip_address()
        with ray_internals.no_implicit_cluster():
            assert ray.util.get_node_ip_address() == "127.0.0.1"


def test_a_token_is_kept_until_it_is_forgotten():
    read = []
    try:
        for token, forget in (("a" * 64, True), ("b" * 64, False), ("b" * 64, True)):
            with patch.dict(os.environ, RAY_AUTH_TOKEN=token, RAY_AUTH_MODE="token"):
                if forget:
                    ray_internals.forget_auth_token()
                read.append(AuthenticationTokenLoader.instance().get_raw_token(True)[0])
    finally:
        ray_internals.forget_auth_token()
    assert read == ["a", "a", "b"]


def test_the_temp_folder_is_rays(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert ray_internals.temp_folder() == str(tmp_path)


def test_auto_stands_for_the_running_clusters_address(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1234")
    assert ray_internals.running_cluster_address() == "127.0.0.1:1234"


def test_a_name_given_to_register_env_is_found():
    register_env("internals", lambda config: config["answer"])
    assert ray_internals.registered_env_creator("internals")({"answer": 3}) == 3
    assert ray_internals.registered_env_creator("absent") is None


def test_the_batch_size_per_learner_is_known_only_once_it_is_set():
    config = AlgorithmConfig().training(train_batch_size=8)
    assert ray_internals.per_learner_batch_size(config) is None
    assert ray_internals.per_learner_batch_size(config.training(train_batch_size_per_learner=3)) == 3


def test_a_learner_group_starts_with_our_backend():
    config, backend = AlgorithmConfig().learners(num_learners=2, learner_class=object), object()
    with (
        patch("ray.rllib.core.learner.learner_group.RLlibBackendExecutor", side_effect=Reached) as executor,
        ray_internals.learner_backend(backend),
        pytest.raises(Reached),
    ):
        LearnerGroup(config=config, module_spec=Mock())
    assert executor.call_args.kwargs["backend_config"] is backend


def test_a_learner_group_keeps_its_learners_where_we_look():
    source = inspect.getsource(LearnerGroup.__init__)
    assert all(f"self.{name} = " in source for name in ray_internals.LearnerHandles.__annotations__)
    assert "graceful_termination" in inspect.signature(BackendExecutor.shutdown).parameters


def test_a_learner_wraps_its_module_in_ddp_only_where_we_stop_it():
    (name,) = (name for name in vars(ray_internals.WithoutDdp) if not name.startswith("__"))
    assert f"self.{name}()" in inspect.getsource(TorchLearner.build)


def test_a_trainable_makes_a_log_folder_unless_we_stop_it(tmp_path):
    class Quiet(ray_internals.NoLogFolder, Trainable):
        pass

    with patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path)):
        Quiet()
        assert list(tmp_path.iterdir()) == []
        assert Path(Trainable().logdir).parent == tmp_path


def test_rllib_warns_of_its_own_deprecated_call_where_we_listen(caplog):
    records, logger = [], logging.getLogger(ray_internals.DEPRECATION_LOGGER)
    with (
        caplog.at_level(logging.WARNING, logger.name),  # A cluster started in this process raises the level.
        patch("ray._common.deprecation.log_once", return_value=True),
        patch.object(logger, "filters", [SimpleNamespace(filter=records.append)]),
    ):
        TorchRLModule()
    assert any("RLModule(config=[RLModuleConfig object])" in record.msg for record in records)
