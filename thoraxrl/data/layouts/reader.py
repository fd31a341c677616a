"""What every layout's reader offers, be it ours or a user's."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from thoraxrl.data.studies import Dataset
from thoraxrl.errors import UserError


class Reader(ABC):
    """A subclass's constructor takes `data.options`."""

    TABLE_NAMES: ClassVar[tuple[str, ...]] = ()
    """The files that mark a folder as this layout, best first."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        names = {file.name.lower() for file in (path.iterdir() if path.is_dir() else [path])}
        return any(name.lower() in names for name in cls.TABLE_NAMES)

    @abstractmethod
    def read(self, path: Path) -> Dataset:
        """`path` is the folder or the table that the user named."""

    def table(self, path: Path) -> Path:
        if not path.is_dir():
            return path
        files = {file.name.lower(): file for file in path.iterdir()}
        for name in self.TABLE_NAMES:
            if name.lower() in files:
                return files[name.lower()]
        raise UserError(f"{path} holds none of {', '.join(self.TABLE_NAMES)}.")
