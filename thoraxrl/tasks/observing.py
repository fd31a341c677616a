"""From environments' observations to tensors on the device."""

from collections.abc import Callable, Sequence

import gymnasium
import numpy as np
import torch

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.views import Views
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.envs.features import FeatureEnvBatch


def open_envs(make_env: Callable[[], gymnasium.Env], compute: Compute, frozen: Backbone | None) -> EnvBatch:
    """With a `frozen` backbone, an environment that has a data set is observed through cached features."""
    envs = EnvBatch(make_env)
    if frozen is None or not envs.has_data_set:
        return envs
    envs.close()

    def encode(pixels: np.ndarray) -> np.ndarray:
        with torch.no_grad(), compute.autocast():
            features = frozen.extract(torch.from_numpy(pixels).to(compute.device))
        return features.to(compute.dtype).contiguous().view(torch.int16).cpu().numpy()  # NumPy has no bfloat16.

    return FeatureEnvBatch(make_env, encode, f"{frozen.fingerprint()}-{str(compute).replace(', ', '-')}")


def observe(envs: EnvBatch, observations: Sequence[Observation], compute: Compute) -> Views:
    array, counts = envs.observed(observations)
    data = torch.from_numpy(array)
    if isinstance(envs, FeatureEnvBatch):
        data = data.view(compute.dtype)
    if compute.device.type == "cuda":
        data = data.pin_memory()
    return Views(data.to(compute.device, non_blocking=True), counts)
