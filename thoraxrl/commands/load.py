"""`thoraxrl.load`."""

from thoraxrl.agents.compute import Compute
from thoraxrl.agents.settings import Device
from thoraxrl.files import PathLike
from thoraxrl.prediction.model import Model
from thoraxrl.progress import warn
from thoraxrl.storage.model import load_model


def load(run: PathLike, device: Device = "auto") -> Model:
    """The model of a run folder, of a copy of its `model/`, or of an Algorithm's checkpoint. Nothing is downloaded."""
    stored = load_model(run)
    warn(*stored.trained_on.warnings)
    return Model(stored, Compute.choose(device).device)
