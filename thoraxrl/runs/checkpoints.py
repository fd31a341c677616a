"""A run's checkpoints: when to take one, which to keep, and which to resume from."""

import shutil
import time
from pathlib import Path

from thoraxrl.errors import UserError
from thoraxrl.files import atomically, flush_to_disk
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.checkpoint import DamagedCheckpointError, read_checkpoint
from thoraxrl.policies.settings import CheckpointSettings
from thoraxrl.progress import say


class Checkpoints:
    def __init__(self, folder: Path, settings: CheckpointSettings) -> None:
        self._folder, self._settings = folder, settings
        self._last_saved = time.monotonic()

    def newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]" * 8), reverse=True)

    @property
    def due(self) -> bool:
        return time.monotonic() - self._last_saved >= self._settings.every_seconds

    def save(self, algorithm: RecipeAlgorithm) -> None:
        """Older ones go only once the new one is whole and on the disk."""
        existing = self.newest_first()
        self._folder.mkdir(exist_ok=True)
        with atomically(self._folder / f"{int(existing[0].name) + 1 if existing else 1:08}") as partial:
            algorithm.save_checkpoint(str(partial))
        flush_to_disk(self._folder)
        for old in existing[self._settings.keep - 1 :]:
            shutil.rmtree(old.rename(old.with_name(f".partial-{old.name}")))
        self._last_saved = time.monotonic()

    def restore(self, algorithm: RecipeAlgorithm) -> bool:
        """From the newest one that verifies. False if there are none at all."""
        damaged: list[Path] = []
        for folder in self.newest_first():
            try:
                snapshot = read_checkpoint(folder)
            except DamagedCheckpointError as error:
                say(str(error))
                damaged.append(folder)
                continue
            algorithm.restore_snapshot(snapshot)
            for useless in damaged:  # Left in place, they would push the good ones out.
                shutil.rmtree(useless)
            return True
        if damaged:
            raise UserError(f"Every checkpoint in {self._folder} is damaged, so the run cannot be resumed.")
        return False
