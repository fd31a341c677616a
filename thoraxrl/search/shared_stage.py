"""Trials that differ only in their second stage train the first one once."""

import hashlib
import json

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.storage.checkpoint import is_checkpoint, read_checkpoint, write_checkpoint
from thoraxrl.storage.output_folder import OutputFolder
from thoraxrl.storage.search_folder import SearchFolder


def share_first_stage(algorithm: RecipeAlgorithm, search: SearchFolder) -> None:
    """The first trial to come trains the stage. Those that would do the same wait, and take its result."""
    ignored = algorithm.recipe.second_stage_only() | {"hardware", "checkpoints"}
    described = json.dumps([algorithm.recipe.model_dump(exclude=ignored), algorithm.identity], sort_keys=True)
    name = f"{search.SHARED_STAGES}/{hashlib.sha256(described.encode()).hexdigest()[:16]}"
    with OutputFolder.to_write(str(search.inside(OutputFolder, name))) as shared, shared.locked(wait=True):
        if not is_checkpoint(shared.path):
            algorithm.get_ready()
            while algorithm.progress.stage == 0:
                algorithm.train()
            write_checkpoint(algorithm.to_checkpoint(), shared.path)
            return
        checkpoint = read_checkpoint(shared.path)
    algorithm.restore_checkpoint(checkpoint)
    if "reward" in ignored:  # It was measured with the other trial's reward.
        for entry in filter(None, (*algorithm.progress.history, algorithm.progress.best)):
            entry["validation"]["reward"] = None
