"""The folder of a search. Each trial in it is an ordinary run folder."""

import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, write_text
from thoraxrl.storage.output_folder import OutputFolder, Upload
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.stores.places import Uri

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
        return self.inside(RunFolder, f"before-{number}")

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
        self.sync()


class SearchFolder(OutputFolder):
    WRITER_NEEDS = r"[^/]+|trials/[^/]+/(trial\.json|history\.jsonl|config\.yaml|model/model\.json)"
    SHARED_STAGES = "shared-stages"

    def __init__(self, path: PathLike, uri: Uri | None = None, upload: Upload | None = None) -> None:
        super().__init__(path, uri, upload)
        self.search, self.base = self.path / "search.yaml", self.path / "base.yaml"
        self.best, self.table, self.plot = (self.path / name for name in ("best.yaml", "results.csv", "results.png"))
        self.recipe = self.path / "recipe.yaml"
        """The settings without those that are only for the search. best.yaml is made from it."""

    def trial(self, name: str) -> TrialFolder:
        return self.inside(TrialFolder, f"trials/{name}")

    def trials(self) -> list[tuple[TrialFolder, TrialRecord]]:
        """In the order in which they started."""
        folders = [self.trial(path.name) for path in Path(self.path, "trials").glob("*")]
        found = [(folder, record) for folder in folders if (record := folder.read_record())]
        return sorted(found, key=lambda trial: trial[1].started)
