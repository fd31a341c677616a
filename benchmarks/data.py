"""One epoch over 256 PNGs of 1024 px, in batches of 32 at 224 px."""

import json
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.measure import Job, Setting
from benchmarks.workload import algorithm_for, learner_of
from thoraxrl.data.reading import read_dataset
from thoraxrl.policies.learner import Work

IMAGES, BATCH, SIZE = 256, 32, 224


def _pngs(setting: Setting) -> list[Path]:
    """The workload's radiographs enlarged, with a little grain, without which they would decode too easily."""
    folder, random = setting.scratch / "large", np.random.default_rng(0)
    files = [folder / f"{number}.png" for number in range(IMAGES + 1)]
    if not folder.exists():
        folder.mkdir()
        for file, study in zip(files, read_dataset(setting.data / "classify").split("train"), strict=False):
            pixels = np.array(Image.open(study.images[0]).convert("L").resize((1024, 1024)))
            Image.fromarray(pixels + (random.random(pixels.shape) < 0.5) * (pixels < 255).view(np.uint8)).save(
                file, compress_level=1
            )
        entries = [{"id": file.stem, "image_path": file.name, "finding_labels": ["a"]} for file in files]
        (folder / "annotation.json").write_text(json.dumps({"train": entries[1:], "val": entries[:1], "test": []}))
    return files[1:]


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
            learner.augmented(learner.envs.reset(keys)[0], learner.generators(Work("td", 0, 1, keys, [])))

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
