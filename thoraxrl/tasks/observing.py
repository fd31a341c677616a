"""From environments' observations to tensors on the device."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.settings import Extra
from thoraxrl.agents.views import Views
from thoraxrl.data.feature_cache import FeatureCache
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.envs.extras import Extras, extras_of
from thoraxrl.envs.features import FeatureEnvBatch

EPISODES_MEASURED, MOST_MEANS = 256, 1024


def open_envs(make_env: Callable[[], gymnasium.Env], compute: Compute, frozen: Backbone | None) -> EnvBatch:
    """With a `frozen` backbone, an environment that has a data set is observed through cached features."""
    envs = EnvBatch(make_env)
    if frozen is None or not envs.has_data_set:
        return envs
    envs.close()
    return FeatureEnvBatch(make_env, _feature_cache(frozen, compute, copy_only=False))


def cache_frozen_copy(backbone: Backbone, compute: Compute) -> None:
    """For a trained backbone whose frozen copy is only ever shown a data set's own images."""
    cache = _feature_cache(backbone, compute, copy_only=True)
    backbone.cached_copy = lambda pixels: (
        torch.from_numpy(cache(pixels.cpu().numpy())).view(compute.dtype).to(pixels.device)
    )


def _feature_cache(backbone: Backbone, compute: Compute, copy_only: bool) -> FeatureCache:
    extract: Callable[[Tensor], Tensor] = backbone.copy_features if copy_only else backbone.extract

    def encode(pixels: np.ndarray) -> np.ndarray:
        with torch.no_grad(), compute.autocast():
            features = extract(torch.from_numpy(pixels).to(compute.device))
        return features.to(compute.dtype).contiguous().view(torch.int16).cpu().numpy()  # NumPy has no bfloat16.

    name = f"{backbone.fingerprint(copy_only)}-{str(compute).replace(', ', '-')}"
    return FeatureCache(encode, name, f"{backbone.summary} ({compute})")


def observe(envs: EnvBatch, observations: Sequence[Observation], compute: Compute) -> Views:
    array, counts, extras = envs.observed(observations)
    data = torch.from_numpy(array)
    if isinstance(envs, FeatureEnvBatch):
        data = data.view(compute.dtype)
    if compute.device.type == "cuda":
        data = data.pin_memory()
    return Views(data.to(compute.device, non_blocking=True), counts, on_device(extras, compute.device))


def on_device(extras: Extras, device: torch.device) -> dict[str, Any]:
    return {name: own if isinstance(own, list) else torch.from_numpy(own).to(device) for name, own in extras.items()}


def measure_extras(env: gymnasium.Env) -> dict[str, Extra]:
    """From the first observations of some seeded episodes."""
    if not extras_of([env.reset(seed=0)[0]], env.observation_space):
        return {}
    observations = [deepcopy({**env.reset(seed=seed)[0], "images": None}) for seed in range(EPISODES_MEASURED)]
    measured = {}
    for name, values in extras_of(observations, env.observation_space).items():
        if isinstance(values, list):
            measured[name] = Extra()
            continue
        known = np.ma.masked_invalid(values.reshape(-1, values[0].size if values[0].size <= MOST_MEANS else 1))
        mean, spread = known.mean(0, np.float64).filled(0), known.std(0, np.float64).filled(0)
        spread = np.where(spread > 1e-6 * np.abs(mean), spread, 1)
        measured[name] = Extra(shape=list(values.shape[1:]), mean=mean.tolist(), spread=spread.tolist())
    return measured
