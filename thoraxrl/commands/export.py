"""`thoraxrl export`."""

from typing import Any

from thoraxrl.data.limits import MAX_VIEWS
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike
from thoraxrl.prediction.onnx_export import export_classifier
from thoraxrl.storage.model import find_model, load_model
from thoraxrl.stores.places import is_uri, local_path


def export(run: PathLike, out: PathLike | None = None, *, views: int = 1) -> dict[str, Any]:
    """Write a classifier, with its preprocessing and calibration, as ONNX: by default to `model.onnx` in the run."""
    if is_uri(run) and not out:
        raise UserError("For a run in an object store, name a file on this machine with --out.")
    file = local_path(out, "--out") if out else find_model(run).absolute().with_name("model.onnx")
    if not 1 <= views <= MAX_VIEWS:
        raise UserError(f"A study has from 1 to {MAX_VIEWS} views.")
    if file.exists():
        raise UserError(f"{file} exists, and will not be overwritten. Name another file with --out.")
    if not file.parent.is_dir():
        raise UserError(f"{file.parent} is not a folder.")
    if (stored := load_model(run)).task != "classify":
        raise UserError(f"{run} is a report writer. Only a classifier can be exported.")
    return {"file": str(file), **export_classifier(stored, file, views)}
