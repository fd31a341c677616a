"""The run folder."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from thoraxrl.data.studies import Dataset
from thoraxrl.data.tables import read_columns, write_table
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, write_text
from thoraxrl.progress import warn
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.storage.yaml_files import read_stored_settings, to_yaml

LOCK, UNFINISHED = ".lock", ".partial-"
SPLIT_COLUMNS = ("id", "patient", "split")


class OutputFolder:
    """A folder that one process at a time may write, and that is never overwritten."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()

    def require_empty(self, advice: str = "") -> None:
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path} is a file. Name a new folder with --out.")
        if self.path.exists() and any(not f.name.startswith((LOCK, UNFINISHED)) for f in self.path.iterdir()):
            raise UserError(f"{self.path} is not empty, and will not be overwritten. Choose another --out{advice}.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system frees the lock when its process dies, however it dies."""
        lock, existed = FileLock(self.path / LOCK, timeout=0), self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is writing to {self.path}.") from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written: {error.strerror}.") from None
        try:
            for left in (*self.path.glob(f"{UNFINISHED}*"), *self.path.glob(f"checkpoints/{UNFINISHED}*")):
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            yield
        finally:
            if not existed and [file.name for file in self.path.iterdir()] == [LOCK]:
                shutil.rmtree(self.path)
            lock.release()


class RunFolder(OutputFolder):
    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        self.config, self.splits = self.path / "config.yaml", self.path / "splits.csv"
        self.model, self.checkpoints = self.path / "model", self.path / "checkpoints"
        self.before_rl = self.path / "before_rl"
        self.history, self.evaluation = self.path / "history.jsonl", self.path / "evaluation"

    @staticmethod
    def of_model(path: PathLike) -> RunFolder:
        """`path` is a run folder, or the `model/` in one."""
        folder = RunFolder(path)
        above = RunFolder(folder.path.parent)
        return above if above.model == folder.path and not folder.config.exists() else folder

    @staticmethod
    def of_checkpoint(path: Path) -> RunFolder | None:
        """`path` is a run folder, or a checkpoint in one."""
        own, above = RunFolder(path), RunFolder(path.parent.parent)
        run = above if above.checkpoints == path.parent else own
        return run if run.config.exists() else None

    def checkpoints_newest_first(self) -> list[Path]:
        return sorted(self.checkpoints.glob("[0-9]" * 8), reverse=True)

    def read_recipe(self) -> Recipe:
        if not self.config.is_file():
            cause = "is not a run folder: it has no config.yaml" if self.path.exists() else "does not exist"
            raise UserError(f"{self.path} {cause}.{where_to_look(self.path)}")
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
            parents = map(RunFolder.of_model, run.read_recipe().parents)
            runs += [each for each in parents if each.config.exists() and all(each.path != r.path for r in runs)]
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
