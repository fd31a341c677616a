"""A classifier as one ONNX graph: from grey pixels of any size to calibrated probabilities and calls."""

import json
import logging
import math
import warnings
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from thoraxrl import __version__
from thoraxrl.agents.classifier.network import MAIN
from thoraxrl.agents.views import Views
from thoraxrl.data.images import LEAST_OVERSAMPLING, MOST_HALVINGS, InMemory, decode_image
from thoraxrl.data.phantoms import draw_frontal
from thoraxrl.errors import UserError, first_line
from thoraxrl.files import atomically
from thoraxrl.plugins import extra_library
from thoraxrl.prediction.predictors import LabelPredictor
from thoraxrl.storage.model import StoredModel

TOLERANCE = 1e-3


class ExportedClassifier(nn.Module):
    """One study: uint8 [views, height, width]."""

    def __init__(self, stored: StoredModel, views: int) -> None:
        super().__init__()
        self.network, self._head, self._views, calibration = stored.network, stored.head, views, stored.calibration
        self._slope, self._size = calibration.slope, stored.network.spec.images.size
        self.offsets, self.thresholds = (
            nn.Buffer(torch.tensor(x)) for x in (calibration.offsets, calibration.thresholds)
        )
        self.findings = nn.Buffer(torch.tensor(stored.network.spec.is_finding).nonzero()[:, 0])

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        scores = getattr(self.network(Views(resized(images, self._size), [self._views])), self._head)[0, MAIN]
        probabilities = (self._slope * scores + self.offsets).sigmoid()
        return probabilities[self.findings], (probabilities >= self.thresholds)[self.findings]


def resized(images: Tensor, size: int) -> Tensor:
    """As `decode_image` does with Pillow: means of whole blocks, then bicubic along each axis, each step rounded."""
    pixels, (_, height, width) = images.float(), images.shape
    shortest, factor = torch.sym_min(height, width), 1
    for doubling in (2**power for power in range(MOST_HALVINGS)):
        factor += doubling * torch.sym_min(1, shortest // math.ceil(2 * doubling * size * LEAST_OVERSAMPLING))
    rows, columns = (_blocks(length, factor) for length in (height, width))
    pixels = _rounded(rows @ pixels @ columns.T / (rows.sum(1)[:, None] * columns.sum(1)))
    down, across = _bicubic(rows, size), _bicubic(columns, size).T
    tall, wide = (each.amax(1).sum() - size for each in (rows, columns))  # Pillow starts down a tall picture.
    halfway = _rounded(down @ pixels), _rounded(pixels @ across)
    return _rounded(torch.where(tall > 2 * wide.clamp(min=0), halfway[0] @ across, down @ halfway[1]))


def _blocks(length: int, factor: int) -> Tensor:
    """[blocks, length]: which block each pixel is in."""
    starts, places = torch.arange((length + factor - 1) // factor)[:, None] * factor, torch.arange(length)
    return ((places >= starts) & (places < starts + factor)).float()


def _bicubic(blocks: Tensor, size: int) -> Tensor:
    """[size, blocks]."""
    scale = blocks.sum() / blocks[0].sum() / size
    centres = (torch.arange(size)[:, None] + 0.5) * scale
    x = ((torch.arange(blocks.shape[0]) + 0.5 - centres) / scale.clamp(min=1)).abs()
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2)
    return weights / weights.sum(1, keepdim=True)


def _rounded(pixels: Tensor) -> Tensor:
    return (pixels + 0.5).floor().clamp(0, 255)


def export_classifier(stored: StoredModel, file: Path, views: int) -> dict[str, Any]:
    """It is written only if onnxruntime gives the model's own probabilities."""
    _, runtime = (extra_library(name, "onnx") for name in ("onnxscript", "onnxruntime"))
    spec, random = stored.network.spec, np.random.default_rng(0)
    if spec.extras:
        raise UserError(f"This classifier also reads {', '.join(spec.extras)}, and only images can be exported.")
    images = np.stack([draw_frontal(["Effusion"], random)[:, 5:].repeat(8, 0).repeat(8, 1) for _ in range(views)])
    stored.network.team.probe_share *= stored.network.team.uses_probe
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                ExportedClassifier(stored, views).eval(),
                (torch.from_numpy(images),),
                input_names=["images"],
                output_names=["probabilities", "present"],
                dynamic_shapes=(dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(f"This classifier cannot be exported: {first_line(error.__cause__ or error)}") from None
    assert program is not None
    labels = list(compress(spec.labels, spec.is_finding))
    for node in program.model.graph.all_nodes():  # They hold the paths of this machine's source files.
        node.metadata_props.clear()
    program.model.metadata_props.update(labels=json.dumps(labels), written_by=f"thoraxrl {__version__}")
    pixels = torch.from_numpy(np.stack([decode_image(InMemory("", each), spec.images.size) for each in images]))
    with torch.no_grad():
        ((answer, _),) = LabelPredictor(stored).predict(Views(pixels, [views]))
    with atomically(file) as partial:
        program.save(partial, external_data=False)
        theirs, _ = runtime.InferenceSession(partial, providers=["CPUExecutionProvider"]).run(None, {"images": images})
        if not (difference := float(np.abs(theirs - list(answer["probabilities"].values())).max())) <= TOLERANCE:
            raise UserError(
                f"This classifier cannot be exported: in ONNX its probabilities differ by {difference:.2g}."
            )
    return {"labels": labels, "views": views, "largest_difference": difference}
