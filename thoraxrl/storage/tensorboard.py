"""A run's history as TensorBoard events."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from thoraxrl.settings import flatten


class TensorBoardLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logged: list[Mapping[str, Any]] = []
        self._writer: Any = None

    def write(self, history: Sequence[Mapping[str, Any]]) -> None:
        """New epochs are appended. A history that has been rewound or replaced is written afresh."""
        if self._writer is None or list(history[: len(self._logged)]) != self._logged:
            self.close()
            for old in self._folder.glob("events.out.tfevents.*"):
                old.unlink()
            self._writer, self._logged = SummaryWriter(str(self._folder), flush_secs=5), []
        for entry in history[len(self._logged) :]:
            for tag, value in flatten({side: entry[side] for side in ("train", "validation")}).items():
                if value is not None:
                    self._writer.add_scalar(tag, value, entry["updates"])
            self._logged.append(entry)

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
