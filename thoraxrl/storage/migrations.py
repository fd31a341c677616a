"""Bringing stored weights up to today's networks. They give the same answers afterwards."""

from typing import Any

import torch
from torch import Tensor

from thoraxrl.agents.probe import FOLDS
from thoraxrl.agents.writer.findings import threshold_values


def with_finding_values(weights: dict[str, Tensor], prefix: str = "", threshold: float | None = None) -> None:
    """Before model version 4 and checkpoint version 2, a writer had one probe, cut at a fixed `threshold`."""
    probe = f"{prefix}caller.probe."
    if (bias := weights.get(f"{probe}bias")) is not None:
        weights[f"{prefix}caller.values"] = threshold_values(len(bias), threshold)
        weights[f"{probe}fold_weights"] = weights[f"{probe}weight"].repeat(FOLDS, 1, 1)
        weights[f"{probe}fold_biases"] = bias.repeat(FOLDS, 1)


def upgrade_checkpoint(version: int, values: dict[str, Any], tensors: dict[str, dict[str, Tensor]]) -> None:
    if version < 2:
        _add_finding_values(tensors)
    if version < 3:  # All of an epoch's figures had one divisor.
        progress = values["progress"]
        progress["epoch_counts"] = dict.fromkeys(progress["epoch_sums"], progress.pop("epoch_count"))


def _add_finding_values(tensors: dict[str, dict[str, Tensor]]) -> None:
    with_finding_values(tensors["best"])
    with_finding_values(module := tensors["module"], "network.")
    if (values := module.get("network.caller.values")) is not None:
        module["value_regression.sums"] = torch.zeros(len(values), 6, dtype=torch.float64)
        module["value_regression.start"] = values.clone()
