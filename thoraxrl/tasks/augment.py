"""Augmentation on the device. Each study draws from a generator of its own, so its batch does not matter."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode, RandAugment

from thoraxrl.agents.views import Views
from thoraxrl.recipes.settings import AugmentSettings

# The most that `jitter` changes: turn (radians), zoom, two shifts (of half the image), contrast, brightness.
JITTER = np.array([0.12, 0.1, 0.1, 0.1, 0.15, 0.08])
VIEWS_AT_ONCE_ON_CPU = 4  # so that the sampling grid stays in the cache
MEAN_ZOOM = 0.93  # Slightly in, so that little of the border is invented.


def augment(views: Views, settings: AugmentSettings, generators: Sequence[np.random.Generator]) -> Views:
    views = drop_views(views, settings, generators)
    if not settings.changes_pixels:
        return views
    pixels, studies = views.data, list(zip(generators, views.counts, strict=True))
    if settings.flip:
        mirrored = np.repeat([random.random() < 0.5 for random in generators], views.counts)
        pixels = torch.where(torch.from_numpy(mirrored).to(pixels.device)[:, None, None], pixels.flip(-1), pixels)
    if settings.kind == "jitter":
        draws = np.concatenate([random.uniform(-1, 1, (count, len(JITTER))) for random, count in studies])
        changes = torch.from_numpy(draws * JITTER).to(pixels.device, torch.float32)
        piece = VIEWS_AT_ONCE_ON_CPU if pixels.is_cpu else len(pixels)
        pixels = torch.cat(list(map(_jitter, pixels.split(piece), changes.split(piece), strict=True)))
    elif settings.kind == "randaugment":
        seeds = np.concatenate([random.integers(2**62, size=count) for random, count in studies])
        pixels = _rand_augment(pixels, seeds.tolist())
    return views.holding(pixels)


def drop_views(views: Views, settings: AugmentSettings, generators: Sequence[np.random.Generator]) -> Views:
    if not settings.one_view:
        return views
    alone = [random.random() < settings.one_view for random in generators]
    kept = [study[:1] if cut else study for study, cut in zip(views.data.split(views.counts), alone, strict=True)]
    return Views(torch.cat(kept), list(map(len, kept)), views.extras)


def _jitter(pixels: Tensor, changes: Tensor) -> Tensor:
    turn, zoom, across, down, contrast, brightness = changes[:, :, None, None].unbind(1)
    cosine, sine = (MEAN_ZOOM + zoom) * turn.cos(), (MEAN_ZOOM + zoom) * turn.sin()
    size = pixels.shape[-1]
    x = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    turned, shift = torch.stack([cosine, sine], 1), torch.stack([across, down], 1)
    grid = (turned * x + shift) + torch.stack([-sine, cosine], 1) * x[:, None]  # [views, 2, size, size]
    moved = F.grid_sample(pixels[:, None].float(), grid.permute(0, 2, 3, 1), align_corners=False)[:, 0]
    return moved.mul_(1 + contrast).add_(255 * brightness - 127.5 * contrast).clamp_(0, 255)


def _rand_augment(pixels: Tensor, seeds: Sequence[int]) -> Tensor:
    transform, changed = RandAugment(interpolation=InterpolationMode.BILINEAR), []
    with torch.random.fork_rng(devices=[]):
        for view, seed in zip(pixels, seeds, strict=True):
            torch.default_generator.manual_seed(seed)
            changed.append(transform(view[None]))
    return torch.cat(changed)
