"""A look at the training studies before the first update: what is usual in an image, and how common each label is."""

from typing import Any

import numpy as np
import torch

from thoraxrl.agents.compute import Compute
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.policies.observing import observe
from thoraxrl.policies.task import ASSESSMENT_BATCH, FIXED_SEEDS, Task, in_batches

STUDIES_FOR_LABELS, STUDIES_FOR_FEATURES = 2048, 256


@torch.no_grad()
def survey(network: Any, task: Task[Any, Any], envs: EnvBatch, compute: Compute) -> None:
    """Every learner and every seed sees the same studies. What a network inherited stays as it is."""
    backbone = network.backbone.eval()
    keys = envs.epoch_keys(np.random.default_rng(FIXED_SEEDS["train"]), STUDIES_FOR_FEATURES)
    features, labels = [], list[np.ndarray]()
    for batch in in_batches(keys[:STUDIES_FOR_LABELS], ASSESSMENT_BATCH):
        observations, infos = envs.reset(batch)
        if not backbone.standardiser.measured and len(labels) < STUDIES_FOR_FEATURES:
            with compute.autocast():
                features.append(backbone(observe(envs, observations, compute)).data.cpu())
        labels += list(task.true_labels(infos, network.blueprint))
    if features:
        backbone.standardiser.measure(torch.cat(features))
    present, known = (np.stack(labels) > 0).sum(0), (np.stack(labels) >= 0).sum(0)
    network.expect(torch.from_numpy((present + 0.5) / (known + 1)).to(compute.device, torch.float32))
