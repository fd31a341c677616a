"""What an experiment measures once a trial has finished. None of it has a say in which trial ranks first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from thoraxrl.agents.classifier.network import Classifier
from thoraxrl.agents.settings import Device
from thoraxrl.agents.views import Views
from thoraxrl.errors import UserError
from thoraxrl.evaluation.few_shot import few_shot_accuracy
from thoraxrl.evaluation.reports import ReportEvaluation
from thoraxrl.evaluation.split import SplitPredictions, predict_split
from thoraxrl.html.pictures import study_picture
from thoraxrl.metrics.bootstrap import value
from thoraxrl.metrics.java_meteor import meteor_1_5
from thoraxrl.registry import definition
from thoraxrl.storage.run_folder import RunFolder

Figures = dict[str, float | None]

TEST_METRICS = ("bleu_1", "bleu_4", "rouge_l", "finding_f1", "key_finding_f1", "mean_auc", "q_mean_auc")


def test_scores(runs: Sequence[RunFolder], device: Device) -> Figures:
    """Reports are scored under the published protocol, as the papers' figures are."""
    protocol = definition(runs[-1].read_recipe().task).evaluation.PAPER_PROTOCOL
    scored = predict_split(runs[-1].path, None, "test", protocol, {"hardware.device": device})
    evaluation = scored.evaluation()
    figures = _figures(evaluation, scored)
    if isinstance(evaluation, ReportEvaluation) and (java := meteor_1_5([evaluation.reports], evaluation.references)):
        figures["meteor_1_5"] = java[0]
    return figures


def few_shot_scores(runs: Sequence[RunFolder], device: Device) -> Figures:
    figures: Figures = {}
    for row in few_shot_accuracy(runs[-1].path, device=device)["rows"]:
        figures[f"{row['shots']}-shot {row['distance']}"] = row["accuracy"]
        figures[f"{row['shots']}-shot {row['distance']} ±"] = row["interval"][1] - row["accuracy"]
    return figures


def old_and_new_scores(runs: Sequence[RunFolder], device: Device) -> Figures:
    """After each run, on the test patients of the parts before its own, and on those of its own."""
    figures = {}
    for number, run in enumerate(runs, start=1):
        start, end = run.read_recipe().data.part
        parts = {"old": [0, start]} if start > 0 else {}
        for name, part in (parts | {"new": [start, end]}).items():
            scored = predict_split(run.path, None, "test", None, {"data.part": part, "hardware.device": device})
            scores = _figures(scored.evaluation(), scored)
            figures[f"{name} after {number}"] = scores.get("mean_auc", scores.get("bleu_4"))
    return figures


@torch.no_grad()
def attention_maps(runs: Sequence[RunFolder], device: Device) -> Figures:
    """attention.png: where each head of each layer looks, for a test study's first true label. A row for each layer."""
    scored = predict_split(runs[-1].path, None, "test", None, {"hardware.device": device})
    network = scored.model.network
    if not isinstance(network, Classifier) or network.team.diagnostic is None:
        raise UserError("Attention maps need a classifier with its diagnostic agent.")
    record = max(scored.records, key=lambda each: (each.targets > 0).any())
    if (pixels := scored.pixels(record)) is not None:
        weights = network.team.attention(network.backbone(Views(pixels[:1], [1])))[:, 0, :, record.targets.argmax()]
        large = torch.nn.functional.interpolate(weights, pixels.shape[-2:], mode="bilinear")
        maps, grey = (large / large.amax((2, 3), keepdim=True)).cpu().numpy(), pixels[:1].cpu().numpy()
        rows = [np.array(study_picture(grey.repeat(len(heads), 0), heads)) for heads in maps]
        Image.fromarray(np.vstack(rows)).save(runs[-1].path / "attention.png")
    return {}


def _figures(evaluation: Any, scored: SplitPredictions) -> Figures:
    estimates = evaluation.system(np.ones((1, len(scored.records))))
    return {name: value(estimates[name]) for name in TEST_METRICS if name in estimates}


MEASURES: dict[str, Callable[[Sequence[RunFolder], Device], Figures]] = {
    "test": test_scores,
    "few_shot": few_shot_scores,
    "old_and_new": old_and_new_scores,
    "attention": attention_maps,
}
