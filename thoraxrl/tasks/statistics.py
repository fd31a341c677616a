"""What is fitted to the training studies without gradients. Every learner and every seed sees the same studies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.classifier.network import Classifier
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.probe import folds_of, prevalence_of, region_means
from thoraxrl.agents.views import Views
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.tasks.augment import drop_views
from thoraxrl.tasks.observing import observe
from thoraxrl.tasks.task import FIXED_SEEDS, Labelled, Task

STUDIES_TO_STANDARDISE = 256
STUDIES_FOR_A_PROBE = 8192  # Its fit takes memory with the square of this.


@torch.no_grad()
def fit_feature_statistics(network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute) -> None:
    """The mean and spread of the backbone's features. Heads on such features start at their mean targets.

    Inherited ones stay as they are.
    """
    if (standardiser := network.backbone.standardiser) is None:
        return
    if not standardiser.measured:
        batches = _labelled_features(network, task, envs, compute, STUDIES_TO_STANDARDISE)
        standardiser.measure(torch.cat([features.data.cpu() for features, _ in batches]))
    if isinstance(network, Classifier):
        parts = _labelled(task, envs, network.spec, STUDIES_FOR_A_PROBE, np.random.default_rng(FIXED_SEEDS["train"]))
        labels, rewards = map(_joined, zip(*((part.labels, part.rewards) for part in parts), strict=True))
        network.team.initialise_biases(prevalence_of(labels), _mean_rewards(labels, rewards))


@torch.no_grad()
def fit_probe(network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute) -> None:
    batches = _labelled_features(network, task, envs, compute, STUDIES_FOR_A_PROBE)
    parts = ((region_means(f).cpu(), own.labels, own.rewards, folds_of(own.patients)) for f, own in batches)
    inputs, labels, rewards, folds = zip(*parts, strict=True)
    # Trained features already fit these studies, and would mislead the probe. It reads the frozen copy, if any.
    network.probe.fit(torch.cat(inputs), _joined(labels), torch.cat(folds), network.backbone.first_probed_channel)
    if isinstance(network, Classifier) and network.team.probe_rewards is not None:
        means = _mean_rewards(_joined(labels), _joined(rewards))
        # With RL off the probe has learnt the labels, and must add nothing to the Q head.
        network.team.probe_rewards.copy_(means if task.recipe.td.td_weight else torch.full_like(means, 0.5))


def _mean_rewards(labels: Tensor, rewards: Tensor) -> Tensor:
    """[2, labels, 2]: each call's mean reward where the label is 0, and where it is 1."""
    means = torch.stack([rewards.where(labels[..., None] == side, torch.nan).nanmean(0) for side in (0, 1)])
    return means.where(~means.isnan(), means.flip(0)).nan_to_num(0.5)


def _joined(arrays: Any) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))


def _labelled_features(
    network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute, most: int
) -> Iterator[tuple[Views, Labelled]]:
    backbone, random = network.backbone.eval(), np.random.default_rng(FIXED_SEEDS["train"])
    for part in _labelled(task, envs, network.spec, most, random):
        views = drop_views(observe(envs, part.observations, compute), task.recipe.augment, [random] * len(part.labels))
        with compute.autocast():
            features = backbone(views)
        yield features, part


def _labelled(
    task: Task[Any, Any], envs: EnvBatch, spec: Any, most: int, random: np.random.Generator
) -> Iterator[Labelled]:
    for keys in task.survey_batches(envs, random):
        for part in task.labelled(envs, keys, spec):
            yield part
            if (most := most - len(part.labels)) <= 0:
                return
