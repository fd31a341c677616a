"""Reserving room for the learners, and starting them."""

import ipaddress
import logging
import os
import sys
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
from ray.train.torch.config import TorchConfig
from ray.util.placement_group import get_current_placement_group, placement_group, remove_placement_group
from torch import distributed

from thoraxrl.errors import TrainingError
from thoraxrl.policies.distributed.group import FailFastLearnerGroup, require_cluster
from thoraxrl.policies.distributed.nodes import WITHOUT_GPUS
from thoraxrl.policies.ray_internals import DEPRECATION_LOGGER, learner_backend

FALSE_ALARMS = ("RLModule(config=[RLModuleConfig object])", "Install gputil", "Trainable.setup took")


def hide_false_alarms() -> None:
    """RLlib warns of a deprecated call that it makes itself, and of a monitor that we do not use."""
    for name in (DEPRECATION_LOGGER, "ray.tune.utils.util", "ray.tune.trainable.trainable"):
        logging.getLogger(name).addFilter(lambda record: not any(text in str(record.msg) for text in FALSE_ALARMS))


def start_learners(config: Any, module_spec: Any, wait_seconds: float) -> FailFastLearnerGroup:
    if not config.num_learners:
        return FailFastLearnerGroup(config=config, module_spec=module_spec)
    require_cluster()
    room = None if get_current_placement_group() else _reserve(config, wait_seconds)  # Tune reserves its own.
    try:
        with learner_backend(_BackendConfig()):
            return FailFastLearnerGroup(config=config, module_spec=module_spec, placement_group=room)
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
            "To wait longer, raise hardware.wait_seconds." + WITHOUT_GPUS * bool(share["GPU"])
        )
    return room


def _on_loopback() -> bool:
    return all(ipaddress.ip_address(node["NodeManagerAddress"]).is_loopback for node in ray.nodes() if node["Alive"])


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    share_cuda_visible_devices = False  # as in RLlib's own

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # NCCL refuses two learners on one GPU. Gloo copies through the host, and takes any tensors.
        whole_gpus = worker_group.get_resources_per_worker().get("GPU", 0) >= 1
        backend = "nccl" if whole_gpus and all(worker_group.execute(_has_nccl)) else "gloo"
        if not _on_loopback():
            super().on_start(worker_group, replace(backend_config, backend=backend))
            return
        # Torch's usual meeting place is a port on every interface. On one machine a file will do.
        meeting = Path(tempfile.mkdtemp(dir=ray.get_runtime_context().get_temp_dir())) / "ranks"
        options = {
            "backend": backend,
            "init_method": meeting.as_uri(),
            "world_size": len(worker_group),
            "timeout": timedelta(seconds=backend_config.timeout_s),
        }
        ray.get([worker_group.execute_single_async(rank, _join, rank, options) for rank in range(len(worker_group))])


class _BackendConfig(TorchConfig):
    backend_cls = _Backend


def _has_nccl() -> bool:
    return torch.cuda.is_available() and distributed.is_nccl_available()


def _join(rank: int, options: dict[str, Any]) -> None:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    distributed.init_process_group(rank=rank, **options)
