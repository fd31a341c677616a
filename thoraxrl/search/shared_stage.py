"""Trials that differ only in their second stage train the first one once."""

import hashlib
import json
from pathlib import Path

from filelock import FileLock

from thoraxrl.files import atomically
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.storage.checkpoint import read_checkpoint, write_checkpoint


def share_first_stage(algorithm: RecipeAlgorithm, folder: Path) -> None:
    """The first trial to come trains the stage. Those that would do the same wait, and take its result."""
    ignored = algorithm.recipe.second_stage_only() | {"hardware", "checkpoints"}
    described = json.dumps([algorithm.recipe.model_dump(exclude=ignored), algorithm.identity], sort_keys=True)
    shared = folder / hashlib.sha256(described.encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(shared.with_suffix(".lock")):
        if not shared.exists():
            while algorithm.progress.stage == 0:
                algorithm.train()
            with atomically(shared) as partial:
                write_checkpoint(algorithm.to_checkpoint(), partial)
            return
    algorithm.restore_checkpoint(read_checkpoint(shared))
    if "reward" in ignored:  # It was measured with the other trial's reward.
        for entry in filter(None, (*algorithm.progress.history, algorithm.progress.best)):
            entry["validation"]["reward"] = None
