"""A run's history as TensorBoard events."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from thoraxrl.settings import flatten


class EventLog:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logged: list[Mapping[str, Any]] = []
        self._writer: Any = None

    def show(self, history: Sequence[Mapping[str, Any]]) -> None:
        """New epochs are appended. A history that has been rewound or replaced is written afresh."""
        if self._writer is None or list(history[: len(self._logged)]) != self._logged:
            self.close()
            for old in self._folder.glob("events.out.tfevents.*"):
                old.unlink()
            self._writer, self._logged = EventsWriter(str(self._folder / "events")), []
        for entry in history[len(self._logged) :]:
            scalars = flatten({side: entry[side] for side in ("train", "validation")})
            values = [Summary.Value(tag=tag, simple_value=v) for tag, v in scalars.items() if v is not None]
            self._writer.write_event(Event(wall_time=time.time(), step=entry["updates"], summary=Summary(value=values)))
            self._logged.append(entry)
        self._writer.flush()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
