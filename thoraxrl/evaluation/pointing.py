"""The pointing game: is a heat map's hottest point in a radiologist's box? Two points that see no image play too."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from thoraxrl.agents.heat_maps import label_maps
from thoraxrl.data.studies import Box, label_key
from thoraxrl.evaluation.split import SplitPredictions
from thoraxrl.progress import track

GRID = list(product(((np.arange(32) + 0.5) / 32).tolist(), repeat=2))
PLAYERS = ("accuracy", "centre", "fixed_point")


def pointing_game(scored: SplitPredictions) -> dict[str, Any]:
    names = scored.model.network.spec.labels
    columns = {label_key(name): column for column, name in enumerate(names)}
    boxed = [r for r in scored.records if r.study in scored.studies and scored.studies[r.study].boxes]
    cases: dict[str, list[tuple[str, list[Box], bool]]] = defaultdict(list)
    for record in track(boxed, "Heat maps", len(boxed)):
        boxes: dict[int, list[Box]] = defaultdict(list)
        for box in scored.studies[record.study].boxes:
            if label_key(box.label) in columns:
                boxes[columns[label_key(box.label)]].append(box)
        pixels = scored.pixels(record)
        maps = label_maps(scored.model.network, pixels, list(boxes), scored.model.head) if boxes else ()  # type: ignore[arg-type]
        for (column, own), heat in zip(boxes.items(), maps, strict=True):
            y, x = (np.array(np.unravel_index(heat[0].argmax(), heat[0].shape)) + 0.5) / len(heat[0])
            cases[names[column]].append((record.patient, own, _hit(own, x, y)))
    outcomes = {}
    for name, each in cases.items():
        patients, marked, hits = zip(*each, strict=True)
        outcomes[name] = np.array([hits, [_hit(own, 0.5, 0.5) for own in marked], fixed_point_hits(patients, marked)])
    outcomes = {"all": np.hstack(list(outcomes.values())), **outcomes} if outcomes else {}
    return {
        name: {"boxes": hits.shape[1], **dict(zip(PLAYERS, hits.mean(1).tolist(), strict=True))}
        for name, hits in outcomes.items()
    }


def fixed_point_hits(patients: Sequence[str], marked: Sequence[Sequence[Box]]) -> np.ndarray:
    """For each study: whether its boxes hold the point that most of the other patients' boxes do."""
    inside = np.array([[_hit(boxes, *point) for point in GRID] for boxes in marked])
    _, patient_of = np.unique(patients, return_inverse=True)
    own = np.zeros((patient_of.max() + 1, len(GRID)), int)
    np.add.at(own, patient_of, inside)
    return inside[np.arange(len(inside)), (own.sum(0) - own).argmax(1)[patient_of]]


def _hit(boxes: Sequence[Box], x: float, y: float) -> bool:
    return any(box.holds(x, y) for box in boxes)
