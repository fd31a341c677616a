"""A classifier as one ONNX graph: from grey pixels of any size to calibrated probabilities and calls."""

import json
import logging
import warnings
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl import __version__
from thoraxrl.agents.classifier.network import MAIN
from thoraxrl.agents.views import Views
from thoraxrl.data.images import InMemory, decode_image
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
        pixels = images[:, None].float()
        for shape in (pixels.shape[2], self._size), (self._size, self._size):  # Pillow rounds after each axis.
            pixels = F.interpolate(pixels, shape, mode="bicubic", antialias=True).add(0.5).floor().clamp(0, 255)
        scores = getattr(self.network(Views(pixels[:, 0], [self._views])), self._head)[0, MAIN]
        probabilities = (self._slope * scores + self.offsets).sigmoid()
        return probabilities[self.findings], (probabilities >= self.thresholds)[self.findings]


def export_classifier(stored: StoredModel, file: Path, views: int) -> dict[str, Any]:
    """It is written only if onnxruntime gives the model's own probabilities."""
    _, runtime = (extra_library(name, "onnx") for name in ("onnxscript", "onnxruntime"))
    spec, random = stored.network.spec, np.random.default_rng(0)
    if spec.extras:
        raise UserError(f"This classifier also reads {', '.join(spec.extras)}, and only images can be exported.")
    images = np.stack([draw_frontal(["Effusion"], random) for _ in range(views)])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                ExportedClassifier(stored, views).eval(),
                (torch.from_numpy(images),),
                input_names=["images"],
                output_names=["probabilities", "present"],
                dynamic_shapes=({1: "height", 2: "width"},),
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
