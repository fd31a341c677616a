"""What is fitted to the training studies without gradients. Every learner and every seed sees the same studies."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.classifier.network import LabelHeads
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.probe import prevalence_of, region_means
from thoraxrl.agents.views import Views
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.tasks.augment import drop_views
from thoraxrl.tasks.observing import observe
from thoraxrl.tasks.task import EVALUATION_BATCH, FIXED_SEEDS, Task, in_batches

STUDIES_TO_STANDARDISE = 256
STUDIES_FOR_A_PROBE = 8192  # Its fit takes memory with the square of this.


@torch.no_grad()
def fit_feature_statistics(network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute) -> None:
    """The mean and spread of the backbone's features. Inherited ones stay as they are."""
    if (standardiser := network.backbone.standardiser) and not standardiser.measured:
        batches = _labelled_features(network, task, envs, compute, STUDIES_TO_STANDARDISE)
        standardiser.measure(torch.cat([features.data.cpu() for features, _ in batches]))


@torch.no_grad()
def fit_probe(network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute) -> None:
    """The linear probe. From the same pass, heads on standardised features start at each label's prevalence."""
    probe, is_standardised = network.probe, network.backbone.standardiser is not None
    if not (probe or is_standardised):
        return
    batches = _labelled_features(network, task, envs, compute, STUDIES_FOR_A_PROBE if probe else STUDIES_TO_STANDARDISE)
    inputs, labels = map(torch.cat, zip(*((region_means(f).cpu(), own) for f, own in batches), strict=True))
    for heads in network.modules():
        if is_standardised and isinstance(heads, LabelHeads) and heads.bias.requires_grad:
            heads.initialise_biases(prevalence_of(labels))
    if probe:
        probe.fit(inputs, labels)


def _labelled_features(
    network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute, most: int
) -> Iterator[tuple[Views, Tensor]]:
    backbone, random = network.backbone.eval(), np.random.default_rng(FIXED_SEEDS["train"])
    for keys in in_batches(envs.epoch_keys(random, task.recipe.env.episodes_per_epoch), EVALUATION_BATCH):
        for observations, labels in task.labelled(envs, keys, network.spec):
            views = drop_views(observe(envs, observations, compute), task.recipe.augment, [random] * len(labels))
            with compute.autocast():
                features = backbone(views)
            yield features, torch.from_numpy(labels)
            if (most := most - len(labels)) <= 0:
                return
