"""An epoch over 256 PNGs of 1024 px, and the first decoding of 32 JPEGs of 3000 by 2500, both to 224 px."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.measure import Job, Setting
from benchmarks.workload import algorithm_for, learner_of
from thoraxrl.data.cache import PixelCache
from thoraxrl.data.reading import read_dataset
from thoraxrl.policies.update import UpdateRequest

IMAGES, BATCH, SIZE = 256, 32, 224


def _enlarged(setting: Setting, count: int, shape: tuple[int, int], suffix: str, **saving: int) -> list[Path]:
    """The workload's radiographs enlarged, with a little grain, without which they would decode too easily."""
    folder, random = setting.scratch / suffix, np.random.default_rng(0)
    files = [folder / f"{number}.{suffix}" for number in range(count + 1)]
    if not folder.exists():
        folder.mkdir()
        for file, study in zip(files, read_dataset(setting.data / "classify").split("train"), strict=False):
            pixels = np.array(Image.open(study.images[0]).convert("L").resize(shape)).clip(max=252)
            Image.fromarray(pixels + random.integers(4, size=pixels.shape, dtype=np.uint8)).save(file, **saving)
        entries = [{"id": file.stem, "image_path": file.name, "finding_labels": ["a"]} for file in files]
        (folder / "annotation.json").write_text(json.dumps({"train": entries[1:], "val": entries[:1], "test": []}))
    return files[1:]


def _pngs(setting: Setting) -> list[Path]:
    return _enlarged(setting, IMAGES, (1024, 1024), "png", compress_level=1)


def _jpegs(setting: Setting) -> list[Path]:
    return _enlarged(setting, BATCH, (3000, 2500), "jpg", quality=95)


def our_epoch(setting: Setting) -> Job:
    work = {
        "data.path": str(_pngs(setting)[0].parent),
        "augment.kind": "jitter",
        "episode_length": 1,
        "priors.batch_size": BATCH,
    }
    algorithm = algorithm_for("classify", setting, work)
    learner = learner_of(algorithm)

    def epoch() -> None:
        for keys in algorithm.epoch_batches():
            generators = UpdateRequest("td", 0, 1, keys, []).episode_generators()
            learner.rules["td"].augmented_views(learner.envs.reset(keys)[0], generators)

    return Job(epoch)


def decoding_epoch(setting: Setting) -> Job:
    """It only decodes and resizes. Augmenting as well would widen the gap."""
    files = _pngs(setting)

    def epoch() -> None:
        for start in range(0, IMAGES, BATCH):
            images = (
                Image.open(file).resize((SIZE, SIZE), Image.Resampling.BILINEAR)
                for file in files[start : start + BATCH]
            )
            torch.from_numpy(np.stack(list(images))).to(setting.compute.device)

    return Job(epoch)


def our_cache_build(setting: Setting) -> Job:
    """It uses every core, whatever --threads says."""
    studies = read_dataset(_jpegs(setting)[0].parent).split("train")
    return Job(lambda: PixelCache(studies, SIZE).file.unlink())


def pillow_loop(setting: Setting) -> Job:
    files = _jpegs(setting)
    return Job(lambda: [np.array(Image.open(file).convert("L").resize((SIZE, SIZE))) for file in files])
