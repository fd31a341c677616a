"""The run folder."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from thoraxrl.data.studies import Dataset
from thoraxrl.data.tables import read_columns, write_table
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, write_text
from thoraxrl.progress import warn
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.storage.output_folder import UNFINISHED, OutputFolder, Upload
from thoraxrl.storage.yaml_files import read_stored_settings, to_yaml
from thoraxrl.stores.mirror import fetched
from thoraxrl.stores.places import Uri, parse_place

SPLIT_COLUMNS = ("id", "patient", "split")
MANIFEST, NUMBER = "manifest.json", "[0-9]" * 8
MODEL_FILES = r"(model/)?(model\.json|(model|fingerprints)\.safetensors)|config\.yaml|splits\.csv"
SCORED_FILES = rf"{MODEL_FILES}|before_rl/.*|history\.jsonl"


class RunFolder(OutputFolder):
    def __init__(self, path: PathLike, uri: Uri | None = None, upload: Upload | None = None) -> None:
        super().__init__(path, uri, upload)
        self.config, self.splits = self.path / "config.yaml", self.path / "splits.csv"
        self.model, self.checkpoints = self.path / "model", self.path / "checkpoints"
        self.before_rl = self.path / "before_rl"
        self.history, self.evaluation = self.path / "history.jsonl", self.path / "evaluation"

    @staticmethod
    def to_read(place: PathLike, wanted: str = SCORED_FILES) -> RunFolder:
        return RunFolder(fetched(place, wanted), uri if isinstance(uri := parse_place(place), Uri) else None)

    @staticmethod
    def of_model(place: PathLike) -> RunFolder:
        """`place` is a run folder, or the `model/` in one."""
        folder = RunFolder.to_read(place, MODEL_FILES)
        if folder.path.name != "model" or folder.config.exists():
            return folder
        return RunFolder.to_read(str(folder.uri.parent) if folder.uri else folder.path.parent, MODEL_FILES)

    @staticmethod
    def of_checkpoint(path: Path) -> RunFolder | None:
        """`path` is a run folder, or a checkpoint in one."""
        own, above = RunFolder(path), RunFolder(path.parent.parent)
        run = above if above.checkpoints == path.parent else own
        return run if run.config.exists() else None

    def unfinished(self) -> list[Path]:
        """A store has no rename, so there a checkpoint is unfinished until it has its manifest."""
        numbered = self.path.glob(f"**/checkpoints/{NUMBER}") if self.uri else ()
        unsealed = (each for each in numbered if not (each / MANIFEST).exists())
        return [*super().unfinished(), *self.checkpoints.glob(f"{UNFINISHED}*"), *unsealed]

    def checkpoints_newest_first(self) -> list[Path]:
        return sorted(self.checkpoints.glob(NUMBER), reverse=True)

    def read_recipe(self) -> Recipe:
        if not self.config.is_file():
            cause = "is not a run folder: it has no config.yaml" if self.path.exists() else "does not exist"
            raise UserError(f"{self} {cause}.{where_to_look(self.path)}")
        values = read_stored_settings(self.config)
        kind = definition(values.get("task")).recipe
        if kind.STAGES[-1] not in values:  # It is written last, and defaults must not stand in for what was lost.
            raise UserError(f"{self.config} is damaged: it has no `{kind.STAGES[-1]}` settings.")
        return kind.parse(values)

    def describe(self, recipe: Recipe, dataset: Dataset | None) -> None:
        write_text(self.config, to_yaml(recipe.model_dump(mode="json")))
        if dataset:
            write_table(self.splits, SPLIT_COLUMNS, ((s.id, s.patient, s.split) for s in dataset.studies))

    def lineage(self) -> list[RunFolder]:
        """This run, and those that it inherited weights from, as far as they can still be found."""
        runs = [self] if self.config.exists() else []
        for run in runs:
            for place in run.read_recipe().parents:
                with suppress(UserError):
                    parent = RunFolder.of_model(place)
                    runs += [parent] * (parent.config.exists() and all(parent.path != each.path for each in runs))
        return runs

    def read_splits(self) -> list[tuple[str, ...]]:
        return [row.cells for row in read_columns(self.splits, SPLIT_COLUMNS)] if self.splits.exists() else []

    def lists(self, dataset: Dataset) -> bool:
        """Whether these are the studies of splits.csv, each in its split."""
        return [(study.id, study.patient, study.split) for study in dataset.studies] == self.read_splits()

    def write_history(self, history: list[dict[str, Any]]) -> None:
        write_text(self.history, "".join(json.dumps(entry) + "\n" for entry in history))

    def read_history(self) -> list[dict[str, Any]]:
        """As far as it is whole."""
        entries = []
        for line in self.history.read_bytes().splitlines() if self.history.exists() else ():
            try:
                entries.append(json.loads(line))
            except ValueError:
                warn(f"{self.history} is damaged at line {len(entries) + 1}. The epochs from there on are left out.")
                break
        return entries


def where_to_look(path: Path) -> str:
    """Advice for someone who named a folder that is near a model."""
    if saved := sorted(path.glob("checkpoint_*/model")) or sorted(path.glob("*/checkpoint_*/model")):
        return f" Name one of Tune's checkpoints in it, such as {saved[-1].parent}."
    return f" Name its run, {run.path}." if (run := RunFolder.of_checkpoint(path)) and run.path != path else ""
