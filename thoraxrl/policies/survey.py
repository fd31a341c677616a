"""What is measured on the training studies before the first update. Every learner and seed sees the same ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.classifier import LabelHeads
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.regions import prevalence_of, region_means
from thoraxrl.agents.views import Views
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.policies.augment import drop_views
from thoraxrl.policies.observing import observe
from thoraxrl.policies.task import ASSESSMENT_BATCH, FIXED_SEEDS, Task, in_batches

STUDIES_TO_STANDARDISE = 256
STUDIES_FOR_A_PROBE = 8192  # Its fit takes memory with the square of this.


@torch.no_grad()
def survey(network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute) -> None:
    """What is usual in an image, how common each label is, and the probe. An inherited standard stays as it is."""
    backbone, probe = network.backbone.eval(), network.probe
    if backbone.standardiser and not backbone.standardiser.measured:
        sample = _sample(network, task, envs, compute, STUDIES_TO_STANDARDISE)
        backbone.standardiser.measure(torch.cat([features.data.cpu() for features, _ in sample]))
    if backbone.standardiser or probe:
        sample = _sample(network, task, envs, compute, STUDIES_FOR_A_PROBE if probe else STUDIES_TO_STANDARDISE)
        inputs, labels = map(torch.cat, zip(*((region_means(f).cpu(), own) for f, own in sample), strict=True))
        for heads in network.modules():
            if backbone.standardiser and isinstance(heads, LabelHeads) and heads.bias.requires_grad:
                heads.expect(prevalence_of(labels))
        if probe:
            probe.fit(inputs, labels)


def _sample(
    network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute, most: int
) -> Iterator[tuple[Views, Tensor]]:
    random = np.random.default_rng(FIXED_SEEDS["train"])
    for keys in in_batches(envs.epoch_keys(random, task.recipe.env.episodes_per_epoch), ASSESSMENT_BATCH):
        for observations, labels in task.labelled(envs, keys, network.blueprint):
            views = drop_views(observe(envs, observations, compute), task.recipe.augment, [random] * len(labels))
            with compute.autocast():
                features = network.backbone(views)
            yield features, torch.from_numpy(labels)
            if (most := most - len(labels)) <= 0:
                return
