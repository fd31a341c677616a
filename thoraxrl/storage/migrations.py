"""Bringing stored weights up to today's networks. They give the same answers afterwards."""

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


def upgrade_checkpoint(tensors: dict[str, dict[str, Tensor]]) -> None:
    """From version 1."""
    with_finding_values(tensors["best"])
    with_finding_values(module := tensors["module"], "network.")
    if (values := module.get("network.caller.values")) is not None:
        module["value_regression.sums"] = torch.zeros(len(values), 6, dtype=torch.float64)
        module["value_regression.start"] = values.clone()
