"""What a cluster's nodes have."""

import re

import ray

Resources = dict[str, float]

WITHOUT_GPUS = " To do without GPUs, add --gpus-per-learner 0."
ACCELERATOR = "accelerator_type:"
# Ray counts Apple's and Intel's as GPUs too. PyTorch runs AMD's as CUDA devices.
NOT_CUDA = re.compile(rf"{ACCELERATOR}(M\d\b|Apple|Intel)")


def live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def cuda_gpus(node: Resources) -> int:
    return 0 if any(map(NOT_CUDA.match, node)) else int(node.get("GPU", 0))


def has_real_gpu(node: Resources) -> bool:
    """Ray found it, where `--num-gpus` only declares one."""
    return bool(cuda_gpus(node)) and any(name.startswith(ACCELERATOR) for name in node)
