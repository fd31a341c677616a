"""The checkpoint format: JSON and safetensors with checksums. Nothing is pickled."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from thoraxrl.errors import UserError
from thoraxrl.files import checksum, flush_to_disk

FORMAT_VERSION = 1
VALUES, TENSORS, MANIFEST = "state.json", "state.safetensors", "manifest.json"


class DamagedCheckpointError(UserError):
    pass


class Snapshot(NamedTuple):
    values: dict[str, Any]
    tensors: dict[str, dict[str, Tensor]]
    """By group, then by name."""


def save_tensors(tensors: dict[str, Tensor], file: Path) -> None:
    try:
        save_file(tensors, file)
    except SafetensorError as error:  # how it reports a full disk
        raise OSError(None, str(error), str(file)) from None
    flush_to_disk(file)


def write_checkpoint(snapshot: Snapshot, folder: Path) -> None:
    """The manifest is written last, so a checkpoint that was cut short never verifies."""
    folder.mkdir(parents=True, exist_ok=True)
    flat = {f"{group}/{name}": t for group, tensors in snapshot.tensors.items() for name, t in tensors.items()}
    save_tensors(flat, folder / TENSORS)
    _write_json(snapshot.values, folder / VALUES)
    _write_json({"format_version": FORMAT_VERSION, "sha256": _checksums(folder)}, folder / MANIFEST)


def read_checkpoint(folder: Path) -> Snapshot:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer thoraxrl. Upgrade to resume it.")
        if changed := [name for name, digest in _checksums(folder).items() if manifest["sha256"][name] != digest]:
            raise ValueError(f"{changed[0]} does not match its checksum")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(f"The checkpoint {folder} is damaged: {error}.") from None
    tensors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in load_file(folder / TENSORS).items():
        group, _, name = key.partition("/")
        tensors[group][name] = tensor.clone()  # off the file, which will be pruned
    return Snapshot(json.loads((folder / VALUES).read_bytes()), tensors)


def _write_json(values: Any, file: Path) -> None:
    file.write_text(json.dumps(values), encoding="utf-8")
    flush_to_disk(file)


def _checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in (VALUES, TENSORS)}
