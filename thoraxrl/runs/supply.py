"""Whether a run can have GPUs: on this machine, on a cluster's nodes, or on nodes that an autoscaler would add."""

import time

import ray
import torch
from ray.util.placement_group import placement_group, remove_placement_group

from thoraxrl.errors import TrainingError
from thoraxrl.policies import ray_internals
from thoraxrl.policies.distributed.nodes import WITHOUT_GPUS, cuda_gpus, live_nodes
from thoraxrl.progress import say
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.cluster import cluster_address, connected

# An autoscaler looks every 5 s. One that starts nothing for this long has no such node to give.
IDLE_SECONDS, POLL_SECONDS = 20.0, 1.0


def can_grow(hardware: HardwareSettings) -> bool:
    return hardware.autoscaling or ray_internals.has_autoscaler_v2()


def can_have_gpus(hardware: HardwareSettings, in_trials: bool = False) -> bool:
    """A single learner runs on this machine, unless it is given a cluster or is a search's."""
    if not (cluster_address(hardware) or (ray.is_initialized() and (in_trials or hardware.learners > 1))):
        return torch.cuda.is_available()
    with connected(hardware):
        return find_gpu_node(hardware)


def find_gpu_node(hardware: HardwareSettings) -> bool:
    """An autoscaler does not say what it could add, so it is asked for one GPU."""
    if (found := any(map(cuda_gpus, live_nodes()))) or not can_grow(hardware):
        return found
    say("The cluster has no GPU now. Asking its autoscaler for one.")
    request, started = placement_group([{"GPU": 1}]), time.monotonic()
    last_launching = started
    try:
        while not request.wait(POLL_SECONDS):
            if ray_internals.autoscaler_is_launching():
                last_launching = time.monotonic()
            if time.monotonic() - last_launching > IDLE_SECONDS:
                return False
            if time.monotonic() - started > hardware.wait_seconds:
                raise TrainingError(
                    f"No GPU node came in {hardware.wait_seconds:g} s. To wait longer, raise hardware.wait_seconds."
                    + WITHOUT_GPUS
                )
    finally:
        remove_placement_group(request)
    return any(map(cuda_gpus, live_nodes()))
