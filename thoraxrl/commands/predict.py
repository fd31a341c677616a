"""`thoraxrl predict`."""

from thoraxrl.agents.settings import Device
from thoraxrl.commands.load import load
from thoraxrl.files import PathLike
from thoraxrl.prediction.model import Inputs
from thoraxrl.prediction.predictors import Answer


def predict(
    run: PathLike,
    images: Inputs,
    *,
    heat_maps: PathLike | None = None,
    any_image: bool = False,
    device: Device = "auto",
) -> list[Answer]:
    """One answer for each study in some files, folders, tables, arrays or Pillow images."""
    return load(run, device).predict(images, heat_maps, any_image=any_image)
