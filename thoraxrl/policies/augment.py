"""Augmentation on the device. Each study draws from a generator of its own, so its batch does not matter."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode, RandAugment

from thoraxrl.agents.views import Views
from thoraxrl.policies.settings import AugmentSettings

# The most that `jitter` changes: turn (radians), zoom, two shifts (of half the image), contrast, brightness.
JITTER = np.array([0.12, 0.1, 0.1, 0.1, 0.15, 0.08])
MEAN_ZOOM = 0.93  # Slightly in, so that little of the border is invented.


def augment(views: Views, settings: AugmentSettings, generators: Sequence[np.random.Generator]) -> Views:
    if not settings.active:
        return views
    pixels, studies = views.data, list(zip(generators, views.counts, strict=True))
    if settings.flip:
        mirrored = np.repeat([random.random() < 0.5 for random in generators], views.counts)
        pixels = torch.where(torch.from_numpy(mirrored).to(pixels.device)[:, None, None], pixels.flip(-1), pixels)
    if settings.kind == "jitter":
        draws = np.concatenate([random.uniform(-1, 1, (count, len(JITTER))) for random, count in studies])
        pixels = _jitter(pixels, torch.from_numpy(draws * JITTER).to(pixels.device, torch.float32))
    elif settings.kind == "randaugment":
        seeds = np.concatenate([random.integers(2**62, size=count) for random, count in studies])
        pixels = _rand_augment(pixels, seeds.tolist())
    return views.holding(pixels)


def _jitter(pixels: Tensor, changes: Tensor) -> Tensor:
    turn, zoom, across, down, contrast, brightness = changes[:, :, None, None].unbind(1)
    cosine, sine = (MEAN_ZOOM + zoom) * turn.cos(), (MEAN_ZOOM + zoom) * turn.sin()
    size = pixels.shape[-1]
    x = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    y = x[:, None]
    grid = torch.stack([(cosine * x + across) - sine * y, (sine * x + down) + cosine * y], dim=-1)
    moved = F.grid_sample(pixels[:, None].float(), grid, align_corners=False)[:, 0]
    return moved.mul_(1 + contrast).add_(255 * brightness - 127.5 * contrast).clamp_(0, 255)


def _rand_augment(pixels: Tensor, seeds: Sequence[int]) -> Tensor:
    transform, changed = RandAugment(interpolation=InterpolationMode.BILINEAR), []
    with torch.random.fork_rng(devices=[]):
        for view, seed in zip(pixels, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            changed.append(transform(view[None]))
    return torch.cat(changed)
