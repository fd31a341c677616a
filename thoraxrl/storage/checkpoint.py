"""The checkpoint format: JSON and safetensors with checksums. Nothing is pickled."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from thoraxrl.errors import UserError
from thoraxrl.files import atomically, checksum, flush_to_disk, write_text
from thoraxrl.progress import say
from thoraxrl.storage.migrations import upgrade_checkpoint
from thoraxrl.storage.output_folder import UNFINISHED
from thoraxrl.storage.run_folder import MANIFEST, RunFolder

FORMAT_VERSION = 4
VALUES, TENSORS = "state.json", "state.safetensors"
TWINS, LEAST_TWIN_BYTES = "stored_as", 2**16


class DamagedCheckpointError(UserError):
    pass


class Checkpoint(NamedTuple):
    values: dict[str, Any]
    tensors: dict[str, dict[str, Tensor]]
    """By group, then by name."""


def save_tensors(tensors: dict[str, Tensor], file: Path) -> None:
    try:
        save_file(tensors, file)
    except SafetensorError as error:  # how it reports a full disk
        raise OSError(None, str(error), str(file)) from None
    flush_to_disk(file)


def write_checkpoint(checkpoint: Checkpoint, folder: Path) -> None:
    """The manifest is written last, so a checkpoint that was cut short never verifies."""
    folder.mkdir(parents=True, exist_ok=True)
    flat = {f"{group}/{name}": t for group, tensors in checkpoint.tensors.items() for name, t in tensors.items()}
    twins = _twins(flat)
    save_tensors({key: tensor for key, tensor in flat.items() if key not in twins}, folder / TENSORS)
    write_text(folder / VALUES, json.dumps(checkpoint.values | {TWINS: twins}))
    write_text(folder / MANIFEST, json.dumps({"format_version": FORMAT_VERSION, "sha256": _checksums(folder)}))


def read_checkpoint(folder: Path) -> Checkpoint:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise UserError(f"{folder} was written by a newer thoraxrl. Upgrade to resume it.")
        if changed := [name for name, digest in _checksums(folder).items() if manifest["sha256"][name] != digest]:
            raise ValueError(f"{changed[0]} does not match its checksum")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(f"The checkpoint {folder} is damaged: {error}.") from None
    tensors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    values, flat = json.loads((folder / VALUES).read_bytes()), load_file(folder / TENSORS)
    flat |= {key: flat[original] for key, original in values.pop(TWINS, {}).items()}
    for key, tensor in flat.items():
        group, _, name = key.partition("/")
        tensors[group][name] = tensor.clone()  # off the file, which will be pruned
    upgrade_checkpoint(manifest["format_version"], values, tensors)
    return Checkpoint(values, tensors)


def add_checkpoint(checkpoint: Checkpoint, run: RunFolder, keep: int) -> None:
    """Older ones go only once the new one is whole and on the disk."""
    existing = run.checkpoints_newest_first()
    run.checkpoints.mkdir(exist_ok=True)
    with atomically(run.checkpoints / f"{int(existing[0].name) + 1 if existing else 1:08}") as partial:
        write_checkpoint(checkpoint, partial)
    flush_to_disk(run.checkpoints)
    for old in existing[keep - 1 :]:
        shutil.rmtree(old.rename(old.with_name(f"{UNFINISHED}{old.name}")))
    run.sync()


def restore_newest_checkpoint(run: RunFolder, restore: Callable[[Checkpoint], None]) -> bool:
    """The newest one that verifies. False if there are none at all."""
    damaged: list[Path] = []
    for folder in run.checkpoints_newest_first():
        try:
            checkpoint = read_checkpoint(folder)
        except DamagedCheckpointError as error:
            say(str(error))
            damaged.append(folder)
            continue
        restore(checkpoint)
        for useless in damaged:  # Left in place, they would push the good ones out.
            shutil.rmtree(useless)
        return True
    if damaged:
        raise UserError(f"Every checkpoint in {run} is damaged, so the run cannot be resumed.")
    return False


def is_checkpoint(folder: Path) -> bool:
    return (folder / MANIFEST).exists()


def _twins(tensors: dict[str, Tensor]) -> dict[str, str]:
    """A frozen weight is the same in the module, the best model and the one before RL, and is stored once."""
    first: dict[str, str] = {}
    twins = {}
    for key, tensor in tensors.items():
        original = first.setdefault(key.partition("/")[2].removeprefix("network."), key)
        if original != key and tensor.nbytes >= LEAST_TWIN_BYTES and tensors[original].equal(tensor):
            twins[key] = original
    return twins


def _checksums(folder: Path) -> dict[str, str]:
    return {name: checksum(folder / name) for name in (VALUES, TENSORS)}
