"""Nearest-mean classification of labels that a classifier never learnt, from its features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from thoraxrl.agents.classifier.network import Classifier
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.settings import Device
from thoraxrl.agents.views import Views
from thoraxrl.data.cache import PixelCache
from thoraxrl.data.studies import PRESENT, Dataset, label_key
from thoraxrl.errors import UserError, suggest
from thoraxrl.evaluation.split import open_run
from thoraxrl.files import PathLike
from thoraxrl.metrics.few_shot import draw_episode, episode_accuracy
from thoraxrl.progress import track, warn

SHOTS, EPISODES, BATCH = (1, 5, 10), 600, 32


def few_shot_accuracy(
    run: PathLike,
    data: PathLike | None = None,
    labels: Sequence[str] | None = None,
    episodes: int = EPISODES,
    device: Device = "auto",
) -> dict[str, Any]:
    setup = open_run(run, data, "test", {"data.labels": None, "data.unseen": []})
    task, model = setup.task, setup.model
    warn(*setup.warnings)
    if not isinstance(model.network, Classifier) or task.dataset is None or episodes < 2:
        raise UserError("few-shot takes a classifier, a data set and at least 2 episodes.")
    names = _unseen(task.dataset, model.network.spec.labels, labels)
    # A study with two of the labels has no one right answer.
    single = [s for s in task.dataset.split("test", "labels") if sum(name in (s.labels or {}) for name in names) == 1]
    studies = [s for s in single if any((s.labels or {}).get(name) == PRESENT for name in names)]
    members = [np.flatnonzero([name in (study.labels or {}) for study in studies]) for name in names]
    patients = np.unique([study.patient for study in studies], return_inverse=True)[1]
    counts = {name: len({*patients[rows].tolist()}) for name, rows in zip(names, members, strict=True)}
    if min(counts.values()) < 2:
        raise UserError(f"Each label needs two test patients who have it and none of the others. They have: {counts}.")
    features = _features(model.network, PixelCache(studies, task.recipe.images.size), Compute.choose(device))

    rows, random = [], np.random.default_rng(0)
    for shots in SHOTS:
        drawn = (draw_episode(members, patients, shots, random) for _ in range(episodes))
        scores = [episode_accuracy(features, each, shots) for each in drawn if min(map(len, each)) > shots]
        for distance in scores[0] if len(scores) > 1 else ():
            each = np.array([score[distance] for score in scores])
            margin = 1.96 * each.std(ddof=1) / len(each) ** 0.5
            interval = [float(each.mean() - margin), float(each.mean() + margin)]
            rows.append(
                {
                    "shots": shots,
                    "distance": distance,
                    "episodes": len(each),
                    "accuracy": float(each.mean()),
                    "interval": interval,
                }
            )
    return {"ways": len(names), "patients": counts, "rows": rows}


def _unseen(dataset: Dataset, learnt: Sequence[str], asked: Sequence[str] | None) -> list[str]:
    known = set(map(label_key, learnt))
    names = [name for name in dataset.label_names if label_key(name) not in known] if not asked else []
    for name in asked or ():
        if (found := dataset.find_label(name)) is None:
            raise UserError(f"{dataset.source} has no label '{name}'. {suggest(name, dataset.label_names)}")
        if label_key(name) in known:
            raise UserError(f"The model learnt '{name}', so it is not unseen.")
        names.append(found)
    if len(names) < 2:
        raise UserError("The data has fewer than two labels that the model did not learn. Train with data.unseen.")
    return names


@torch.no_grad()
def _features(network: Any, pixels: PixelCache, compute: Compute) -> np.ndarray:
    """Each study's mean state."""
    network, parts, starts = network.to(compute.device), [], range(0, len(pixels.studies), BATCH)
    for start in track(starts, "Reading the studies", len(starts)):
        batch = [pixels[study] for study in range(start, min(start + BATCH, len(pixels.studies)))]
        with compute.autocast():
            views = Views(torch.from_numpy(np.concatenate(batch)).to(compute.device), list(map(len, batch)))
            parts.append(network.team.state(network.backbone(views, with_copy=False)).mean().cpu().numpy())
    return np.concatenate(parts)
