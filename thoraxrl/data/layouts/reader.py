"""What every layout's reader offers, be it ours or a user's."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import Dataset
from thoraxrl.errors import UserError


class Reader(ABC):
    """A subclass's constructor takes `data.options`."""

    TABLE_NAMES: ClassVar[tuple[str, ...]] = ()
    """The files that mark a folder as this layout, best first."""
    OFFICIAL: ClassVar[bool] = False
    """Whether its splits are published ones, in which an overlap is reported and not refused."""

    settings = DataSettings()

    @classmethod
    def recognises(cls, path: Path) -> bool:
        if path.is_dir():
            return any((path / name).exists() for name in cls.TABLE_NAMES)
        return path.name in cls.TABLE_NAMES

    @abstractmethod
    def read(self, path: Path) -> Dataset:
        """`path` is the folder or the table that the user named."""

    def table(self, path: Path) -> Path:
        return existing(path, *self.TABLE_NAMES) if path.is_dir() else path


def existing(folder: Path, *names: str) -> Path:
    """The first of these files that is there."""
    for name in names:
        if (folder / name).exists():
            return folder / name
    raise UserError(f"{folder} has no {' or '.join(names)}.")
