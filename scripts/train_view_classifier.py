"""Train the network with which `predict` refuses what is no chest radiograph, and measure it on held-out pictures.

python scripts/train_view_classifier.py PHOTOGRAPHS --train IU_XRAY NIH [--test DATA...] [--out FILE]

It learns from the data sets' training splits and half of the photographs. A study's second image counts as lateral.
"""

import argparse
import string
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw, ImageFont
from safetensors.torch import save_file

from thoraxrl.agents.view_classifier import VIEWS, ViewClassifier
from thoraxrl.data.images import THUMBNAIL, decode_images, is_colourful
from thoraxrl.data.phantoms import FINDINGS, draw_frontal, draw_lateral
from thoraxrl.data.reading import read_dataset

LARGE = 80
STEPS, EACH = 6000, 16
FRONTAL, LATERAL, OTHER = range(len(VIEWS))


def uniform(low, high, count):
    return torch.empty(count).uniform_(low, high)


def chance(share, count):
    return (torch.rand(count) < share)[:, None]


def _as_picture(levels):
    return ((levels - levels.min()) * 255 / np.ptp(levels)).astype(np.uint8)


def noise(random):
    """From white noise to clouds and ramps."""
    frequency = np.hypot(*np.meshgrid(*(np.fft.fftfreq(LARGE) * random.uniform(0.5, 2) for _ in "xy"))) + 1 / LARGE
    falling = frequency ** -random.uniform(0, 3.5) * np.exp(-((frequency * random.choice([0, 4, 16, 40])) ** 2))
    levels = np.fft.ifft2(np.fft.fft2(random.normal(size=(LARGE, LARGE))) * falling).real
    return _as_picture(levels)


def drawing(random):
    """Panels, shapes and lines of text, as in screenshots, charts and scanned forms."""
    side = int(random.choice([128, 256, 512]))
    picture = Image.new("L", (side, side), int(random.choice([0, 30, 128, 240, 255])))
    pen = ImageDraw.Draw(picture)
    for _ in range(random.integers(12)):
        corners = np.sort(random.integers(-side // 4, side * 5 // 4, (2, 2)), axis=0).ravel().tolist()
        (pen.rectangle, pen.rectangle, pen.ellipse, pen.line)[random.integers(4)](corners, int(random.integers(256)))
    font, grey = ImageFont.load_default(height := int(random.integers(8, 24))), int(random.integers(256))
    for top in range(0, side * random.integers(2), height + 4):
        letters = random.choice(list(string.ascii_letters + " " * 10), random.integers(60))
        pen.text((random.integers(side // 8), top), "".join(letters), grey, font)
    return picture.resize((LARGE, LARGE))


def stripes(random):
    axis, period = np.arange(LARGE), random.uniform(4, 200)
    turn, board = random.choice([0, np.pi / 2, random.uniform(0, np.pi)]), random.integers(2)
    wave = np.sin((np.cos(turn) * axis + np.sin(turn) * axis[:, None]) * 2 * np.pi / period + random.uniform(0, 7))
    wave = wave * np.sin(axis[:, None] * 2 * np.pi / period) ** board * random.choice([1, 100])
    return (127.5 + 127.5 * wave.clip(-1, 1)).astype(np.uint8)


def phantom(draw, random):
    pixels = draw([name for name in FINDINGS if random.random() < 0.3], random)
    return Image.fromarray(pixels).resize((LARGE, LARGE))


def sketch(random):
    """The crudest phantom: two dark lungs in a bright body, perhaps with ribs."""
    y, x = np.mgrid[-1 : 1 : LARGE * 1j, -1 : 1 : LARGE * 1j]
    levels, edge = random.uniform(0, 0.3) * y, random.choice([1, 1, 2, 8])
    for side in (-1, 1):
        across, down, width, height = random.uniform([0.35, -0.25, 0.22, 0.4], [0.5, 0.05, 0.36, 0.7])
        distance = ((x - side * across) / width) ** 2 + ((y - down) / height) ** 2
        levels = levels - random.uniform(0.4, 0.7) * np.exp(-(distance.clip(max=9) ** edge))
    return _as_picture(levels + random.uniform(0, 0.08) * np.sin(random.uniform(12, 35) * y))


@cache
def cables():
    random, drawn = np.random.default_rng(0), []
    for _ in range(300):
        pen = ImageDraw.Draw(picture := Image.new("L", (3 * LARGE, 3 * LARGE)))
        for _ in range(random.integers(1, 10)):
            corners = np.sort(random.integers(-2 * LARGE, 5 * LARGE, (2, 2)), axis=0).ravel().tolist()
            pen.arc(corners, *random.integers(360, size=2).tolist(), fill=255, width=int(random.integers(1, 4)))
        drawn.append(picture.reduce(3))
    return torch.from_numpy(np.stack(drawn)) / 255


def varied(pixels, zoom, turn):
    """Another framing, exposure and sharpness. A `zoom` above 1 leaves a border."""
    count, pixels = len(pixels), pixels.flatten(1).long()
    equalised = torch.zeros(count, 256).scatter_add_(1, pixels, torch.ones(pixels.shape)).cumsum(1) / LARGE**2
    curves = torch.where(chance(0.15, count), equalised, torch.linspace(0, 1, 256))
    curves = curves ** uniform(-0.6, 0.6, count).exp()[:, None]
    curves = (curves * uniform(1, 1.3, count)[:, None] - uniform(0, 0.15, count)[:, None]).clamp(0, 1)
    grey = curves.gather(1, pixels).view(count, LARGE, LARGE)
    # Intensive care: cables, and processing that trades the outline's contrast for that of details.
    grey += cables()[torch.randint(len(cables()), (count,))] * uniform(-0.6, 0.25, count).relu()[:, None, None]
    coarse = F.interpolate(F.avg_pool2d(grey[:, None], int(np.random.choice([4, 8, 16]))), LARGE, mode="bilinear")
    grey -= (coarse[:, 0] - 0.5) * uniform(-1, 0.85, count).relu()[:, None, None]
    angle, across = torch.randn(count) * turn, uniform(*zoom, count)
    down, mirror = across * uniform(0.85, 1.18, count), torch.randn(count).sign()
    shift = torch.randn(2, count) * 0.07 + uniform(-1, 1, 2 * count).view(2, -1) * (1 - across).relu() * 0.8
    rows = [mirror * across * angle.cos(), -angle.sin() * down, shift[0]]
    rows += [mirror * across * angle.sin(), down * angle.cos(), shift[1]]
    grid = F.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), [count, 1, LARGE, LARGE], align_corners=False)
    border = (torch.rand(count) * (torch.rand(count) < 0.3))[:, None, None, None]
    grey = F.grid_sample(grey[:, None] - border, grid, align_corners=False) + border
    grey = F.interpolate(
        grey, int(np.random.choice([16, 24, 32, 48, *[THUMBNAIL] * 8])), mode="bilinear", antialias=True
    )
    grey = grey + torch.randn_like(grey) * uniform(-0.04, 0.02, count).relu()[:, None, None, None]
    return F.interpolate(grey, THUMBNAIL, mode="bicubic")[:, 0].clamp(0, 1) * 255


def radiographs(folders, wanted):
    """The first views and the second ones."""
    studies = [study for folder in folders for study in read_dataset(folder).studies if wanted(study.split)]
    return [[study.images[view] for study in studies if study.images[view:]] for view in (FRONTAL, LATERAL)]


def train(frontal, lateral, photographs):
    random = np.random.default_rng(0)
    np.random.seed(0)
    torch.manual_seed(0)

    def made(make, count):
        return torch.from_numpy(np.stack([make(random) for _ in range(count)]))

    chests, photographs = (torch.from_numpy(decode_images(paths, LARGE)) for paths in (frontal + lateral, photographs))
    whole, anyhow = ((0.8, 1.3), 0.1), ((0.3, 1.1), 0.05)
    sources = [
        (FRONTAL, chests[: len(frontal)], 3 * EACH, whole),
        (LATERAL, chests[len(frontal) :], EACH * bool(lateral), whole),
        (FRONTAL, made(lambda random: phantom(draw_frontal, random), 300), EACH // 4, whole),
        (LATERAL, made(lambda random: phantom(draw_lateral, random), 100), EACH // 8, whole),
        (FRONTAL, made(sketch, 1000), EACH // 8, whole),
        (OTHER, photographs, 2 * EACH, anyhow),
        (OTHER, 255 - photographs.mT, EACH // 2, anyhow),
        (OTHER, made(noise, 3000), EACH // 2, anyhow),
        (OTHER, made(drawing, 3000), EACH // 2, ((0.7, 1.1), 0.01)),
        (OTHER, made(stripes, 1000), EACH // 8, anyhow),
        # A radiograph's texture is not enough: a small part of one, or a negative, is no chest that a model can read.
        (OTHER, chests, EACH // 4, ((0.15, 0.3), 2)),
        (OTHER, 255 - chests, EACH // 4, whole),
    ]
    sources = [source for source in sources if source[2]]
    targets = torch.tensor([view for view, _, count, _ in sources for _ in range(count)])
    torch.set_flush_denormal(True)
    network = ViewClassifier()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=STEPS)
    for _ in range(STEPS):
        batch = [
            varied(pixels[torch.randint(len(pixels), (count,))], *framing) for _, pixels, count, framing in sources
        ]
        optimiser.zero_grad()
        F.cross_entropy(network(torch.cat(batch)), targets, label_smoothing=0.02).backward()
        optimiser.step()
        schedule.step()
    return network


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--train", nargs="+", required=True)
    parser.add_argument("--test", nargs="+", default=[], help="Data sets to measure on whole.")
    parser.add_argument("--out")
    arguments = parser.parse_args()
    photographs = sorted(map(str, arguments.photographs.iterdir()))
    network = train(*radiographs(arguments.train, "train".__eq__), photographs[::2])
    if arguments.out:
        save_file(network.state_dict(), arguments.out)
    held_out = {"photographs": photographs[1::2]}
    for folder in (*arguments.train, *arguments.test):
        wanted = "train".__ne__ if folder in arguments.train else bool
        held_out |= {
            f"{folder}, {view}": paths for view, paths in zip(VIEWS, radiographs([folder], wanted), strict=False)
        }
    for name, paths in held_out.items():
        if paths:
            views = network.views(decode_images(paths, THUMBNAIL))
            views = ["other" if is_colourful(path) else view for path, view in zip(paths, views, strict=True)]
            print(f"{name}: " + ", ".join(f"{views.count(view)} {view}" for view in VIEWS))


if __name__ == "__main__":
    main()
