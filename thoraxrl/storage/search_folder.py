"""The folder of a search. Each trial in it is an ordinary run folder."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, write_text
from thoraxrl.storage.run_folder import OutputFolder, RunFolder

FORMAT_VERSION = 1


@dataclass
class TrialRecord:
    point: dict[str, Any]
    seed: int
    status: Literal["stopped", "finished", "failed"] = "stopped"
    """A trial counts as stopped until it ends by itself."""
    cause: str = ""
    figures: dict[str, float | None] = field(default_factory=dict)
    started: float = field(default_factory=time.time)


class TrialFolder(RunFolder):
    def earlier(self, number: int) -> RunFolder:
        """A run that the trial's own starts from, counting from 1."""
        return RunFolder(self.path / f"before-{number}")

    def read_record(self) -> TrialRecord | None:
        file = self.path / "trial.json"
        if not file.exists():
            return None
        try:
            values = json.loads(file.read_bytes())
            if values.pop("format_version") > FORMAT_VERSION:
                raise UserError(f"{file} was written by a newer thoraxrl.")
            return TrialRecord(**values)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{file} is damaged: {error}. Delete its folder, and the trial is run again.") from None

    def write_record(self, record: TrialRecord) -> None:
        write_text(self.path / "trial.json", json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}))


class SearchFolder(OutputFolder):
    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.search, self.base = self.path / "search.yaml", self.path / "base.yaml"
        self.best, self.table, self.plot = (self.path / name for name in ("best.yaml", "results.csv", "results.png"))
        self.recipe = self.path / "recipe.yaml"
        """The settings without those that are only for the search. best.yaml is made from it."""
        self.shared_stages = self.path / "shared-stages"

    def trial(self, name: str) -> TrialFolder:
        return TrialFolder(self.path / "trials" / name)

    def trials(self) -> list[tuple[TrialFolder, TrialRecord]]:
        """In the order in which they started."""
        folders = [TrialFolder(path) for path in Path(self.path, "trials").glob("*")]
        found = [(folder, record) for folder in folders if (record := folder.read_record())]
        return sorted(found, key=lambda trial: trial[1].started)
