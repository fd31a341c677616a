"""A linear probe on regions of the image. With a few thousand studies, little else does as well."""

import zlib
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.backbones.features import pooled
from thoraxrl.agents.views import Views
from thoraxrl.metrics.calibration import Calibration

# Left lung, mediastinum and right lung, each in an upper, a middle and a lower zone.
REGIONS_A_SIDE = 3
# For inputs of unit length. The best ridge grows with the studies, and half or twice as much makes little difference.
LEAST_RIDGE, RIDGE_PER_STUDY = 6.0, 1 / 300
FOLDS = 8
# A few directions hold most of the variance and little of the disease. Whitening fully, at 0.5, lets in noise.
WHITENING, WHITENING_FLOOR = 0.3, 0.05
# Findings come together, so each label's score also takes this much of its correlation with the others' scores.
SHARING = 0.7


class RegionalProbe(nn.Module):
    """A logit for each label, linear in each region's mean features. The order of the views does not matter.

    It is fitted by ridge regression and never trained: gradient descent came out worse, and by a different amount
    for each seed. With `keeps_folds` it also keeps, for each fold of the patients, the fit that left that fold out.
    """

    def __init__(self, rows: int, columns: int, channels: int, labels: int, keeps_folds: bool = False) -> None:
        super().__init__()
        inputs = min(rows, REGIONS_A_SIDE) * min(columns, REGIONS_A_SIDE) * channels
        self._channels = channels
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

    def fit(self, inputs: Tensor, labels: Tensor, folds: Tensor, first_channel: int = 0) -> None:
        """From `region_means`, and labels of 1, 0, or negative where unknown. An inherited fit is averaged in."""
        mean, known = inputs.mean(0), labels >= 0
        scaled, unscale = _whitened((inputs - mean).unflatten(1, (-1, self._channels))[..., first_channel:])
        targets = ((labels > 0).float() - prevalence_of(labels)) * known
        duals, left_out = _ridge(scaled, targets, folds)
        mixing = _mixing(targets, left_out, (labels > 0).any(0) & (labels == 0).any(0))
        # Calibrated on the studies that each fit left out, the probabilities hold for new ones.
        slopes, offsets = _logistic(left_out @ mixing, labels)
        weights = slopes[:, None] * F.pad(unscale((duals @ mixing).mT @ scaled), (first_channel, 0)).flatten(-2)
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


def _whitened(centred: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Inputs [studies, regions, channels] as flat ones of unit length, and the way back for weights on those."""

    def scale_of(values: Tensor) -> Tensor:
        spread = values.square().mean(0).sqrt()
        return 1 / (spread + 1e-3 * spread.mean() + 1e-8)

    standard = centred * (first := scale_of(centred))
    patches = standard.flatten(0, 1)
    variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
    whitening = (axes * (variances.clamp(min=0) + WHITENING_FLOOR) ** -WHITENING) @ axes.T
    white = standard @ whitening
    second = scale_of(white) / first.numel() ** 0.5

    def unscale(weights: Tensor) -> Tensor:
        return (weights.unflatten(-1, first.shape) * second) @ whitening * first

    return white.mul_(second).flatten(1), unscale


def _mixing(targets: Tensor, scores: Tensor, varies: Tensor) -> Tensor:
    """[labels, labels]: from each label's own score to the shared ones."""
    directions = F.normalize((targets - targets.mean(0)) * varies, dim=0)
    mixing = (SHARING * directions.T @ directions).fill_diagonal_(1)
    return mixing / (scores.std(0, correction=0)[:, None] + 1e-8)


def _ridge(inputs: Tensor, targets: Tensor, folds: Tensor) -> tuple[Tensor, Tensor]:
    """The dual weights [FOLDS + 1, studies, labels] without each fold and then with all, and the left-out scores."""
    ridge = max(LEAST_RIDGE, RIDGE_PER_STUDY * len(inputs))
    inverse = inputs @ inputs.T  # One name for all three, since each is large.
    inverse.diagonal().add_(ridge)
    inverse = torch.linalg.cholesky(inverse)
    inverse = torch.cholesky_inverse(inverse)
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
