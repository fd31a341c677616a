"""What must differ from RLlib's defaults while it starts the learners."""

import ipaddress
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray.train.torch.config import TorchConfig, _setup_torch_process_group, _TorchBackend
from ray.util.placement_group import get_current_placement_group, placement_group, remove_placement_group

from thoraxrl.errors import TrainingError

FALSE_ALARMS = ("RLModule(config=[RLModuleConfig object])", "Install gputil", "Trainable.setup took")


def hide_false_alarms() -> None:
    """RLlib warns of a deprecated call that it makes itself, and of a monitor that we do not use."""
    for name in ("ray._common.deprecation", "ray.tune.utils.util", "ray.tune.trainable.trainable"):
        logging.getLogger(name).addFilter(lambda record: not any(text in str(record.msg) for text in FALSE_ALARMS))


@contextmanager
def learner_start_up(config: Any, wait_seconds: float) -> Iterator[Any]:
    """Yields the room reserved for the learners; None when they are local, or Tune has reserved it."""
    room = _reserve(config, wait_seconds) if config.num_learners and not get_current_placement_group() else None
    backend = _OneMachineConfig if _on_loopback() else _ClusterConfig
    try:
        with patch("ray.rllib.core.learner.learner_group._get_backend_config", lambda _: backend()):
            yield room
    except BaseException:
        if room:
            remove_placement_group(room)
        raise


def _reserve(config: Any, wait_seconds: float) -> Any:
    """Left to RLlib, learners wait for ever, and two jobs can each hold half of what both need."""
    share = {"CPU": config.num_cpus_per_learner, "GPU": config.num_gpus_per_learner}
    room = placement_group([share] * config.num_learners)
    if not room.wait(wait_seconds):
        remove_placement_group(room)
        raise TrainingError(
            f"After {wait_seconds:g} s the cluster still had no room for {config.num_learners} learners of {share}. "
            "To wait longer, raise hardware.wait_seconds."
        )
    return room


def _on_loopback() -> bool:
    nodes = ray.nodes() if ray.is_initialized() else []
    return all(ipaddress.ip_address(node["NodeManagerAddress"]).is_loopback for node in nodes if node["Alive"])


class _ClusterBackend(_TorchBackend):
    share_cuda_visible_devices = False  # as in RLlib's own


class _OneMachineBackend(_ClusterBackend):
    """Torch's usual meeting place is a port on every interface. On one machine a file will do."""

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        meeting = Path(tempfile.mkdtemp(dir=ray._private.worker._global_node.get_session_dir_path())) / "ranks"
        ranks = len(worker_group)
        arguments = [(backend, rank, ranks, meeting.as_uri(), backend_config.timeout_s) for rank in range(ranks)]
        ray.get([worker_group.execute_single_async(rank, _join, *own) for rank, own in enumerate(arguments)])


def _join(*arguments: Any) -> None:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    _setup_torch_process_group(*arguments)


class _ClusterConfig(TorchConfig):
    backend_cls = _ClusterBackend


class _OneMachineConfig(TorchConfig):
    backend_cls = _OneMachineBackend
