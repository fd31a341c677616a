"""A linear probe on regions of the image. With a few thousand studies, little else does as well."""

import zlib
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.backbones.features import pooled
from thoraxrl.agents.views import Views
from thoraxrl.metrics.calibration import Calibration

# Left lung, mediastinum and right lung, each in an upper, a middle and a lower zone.
REGIONS_A_SIDE = 3
RIDGE = 6.0  # For inputs of unit length. From 4 to 12 it makes little difference, on NIH or on IU X-ray.
FOLDS = 8


class RegionalProbe(nn.Module):
    """A logit for each label, linear in each region's mean features. The order of the views does not matter.

    It is fitted by ridge regression and never trained: gradient descent came out worse, and by a different amount
    for each seed. With `keeps_folds` it also keeps, for each fold of the patients, the fit that left that fold out.
    """

    def __init__(self, rows: int, columns: int, channels: int, labels: int, keeps_folds: bool = False) -> None:
        super().__init__()
        inputs = min(rows, REGIONS_A_SIDE) * min(columns, REGIONS_A_SIDE) * channels
        self.weight = nn.Buffer(torch.zeros(labels, inputs))
        self.bias = nn.Buffer(torch.zeros(labels))
        self.studies_seen = nn.Buffer(torch.zeros(labels))
        self.fold_weights = nn.Buffer(torch.zeros(FOLDS, labels, inputs)) if keeps_folds else None
        self.fold_biases = nn.Buffer(torch.zeros(FOLDS, labels)) if keeps_folds else None

    def forward(self, features: Views) -> Tensor:
        """[studies, labels], in float32: bfloat16 would tie the scores of many studies."""
        with torch.autocast(features.data.device.type, enabled=False):
            return F.linear(region_means(features), self.weight, self.bias)

    def held_out(self, features: Views, folds: Tensor) -> Tensor:
        """The logits that training studies would get if they were new."""
        assert self.fold_weights is not None and self.fold_biases is not None
        return (self.fold_weights[folds] * region_means(features)[:, None]).sum(-1) + self.fold_biases[folds]

    def fit(self, inputs: Tensor, labels: Tensor, folds: Tensor) -> None:
        """From `region_means`, and labels of 1, 0, or negative where unknown. An inherited fit is averaged in."""
        spread, mean = torch.std_mean(inputs, dim=0, correction=0)
        scale = 1 / (spread + 1e-3 * spread.mean() + 1e-8) / inputs.shape[1] ** 0.5
        scaled, known = (inputs - mean) * scale, labels >= 0
        duals, left_out = _ridge(scaled, ((labels > 0).float() - prevalence_of(labels)) * known, folds)
        # Calibrated on the studies that each fit left out, the probabilities hold for new ones.
        slopes, offsets = _logistic(left_out, labels)
        weights = slopes[:, None] * (duals.mT @ scaled) * scale
        biases = offsets - weights @ mean
        self.studies_seen.add_(studies := known.sum(0).to(self.bias))
        share = studies / self.studies_seen.clamp(min=1)
        self.weight.lerp_(weights[-1].to(share), share[:, None])
        self.bias.lerp_(biases[-1].to(share), share)
        if self.fold_weights is not None and self.fold_biases is not None:
            self.fold_weights.lerp_(weights[:-1].to(share), share[:, None])
            self.fold_biases.lerp_(biases[:-1].to(share), share)


def folds_of(patients: Sequence[str]) -> Tensor:
    return torch.tensor([zlib.crc32(patient.encode()) % FOLDS for patient in patients])


def _ridge(inputs: Tensor, targets: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """The dual weights [FOLDS + 1, studies, labels] without each fold and then with all, and the left-out scores."""
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(inputs @ inputs.T + RIDGE * torch.eye(len(inputs))))
    duals, left_out = (inverse @ targets).repeat(FOLDS + 1, 1, 1), targets.clone()
    for fold in folds.unique():
        rows = folds == fold
        errors = torch.linalg.solve(inverse[rows][:, rows], duals[-1, rows])
        duals[fold] -= inverse[rows].T @ errors
        left_out[rows] -= errors
    return duals, left_out


def region_means(features: Views) -> Tensor:
    """[studies, regions * channels]. Views add up, scaled so that the spread does not grow with their number."""
    each = pooled(features.data.float(), REGIONS_A_SIDE).flatten(1)
    views = torch.tensor(features.counts, device=each.device)
    return features.holding(each[:, None, None]).mean() * views.sqrt()[:, None]


def prevalence_of(labels: Tensor) -> Tensor:
    return ((labels > 0).sum(0) + 0.5) / ((labels >= 0).sum(0) + 1)


def _logistic(scores: Tensor, labels: Tensor) -> Tensor:
    """[2, labels]: the slopes and the offsets that turn each label's scores into logits."""
    spread = scores.std(0, correction=0) + 1e-8
    fits = [
        Calibration.fit(own.numpy(), truth.numpy())
        for own, truth in zip((scores / spread).split(1, dim=1), labels.split(1, dim=1), strict=True)
    ]
    return torch.stack(
        [torch.tensor([fit.slope for fit in fits]) / spread, torch.tensor([fit.offsets[0] for fit in fits])]
    )
