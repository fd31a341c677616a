"""A folder that one process at a time may write, and that is never overwritten. It may be in an object store."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from filelock import FileLock, Timeout

from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, cache_folder
from thoraxrl.reaper import reaped_folder
from thoraxrl.stores.lease import Lease
from thoraxrl.stores.mirror import EVERYTHING, Mirror
from thoraxrl.stores.places import Uri, local_path, parse_place
from thoraxrl.stores.store import Store

LOCK, UNFINISHED = ".lock", ".partial-"
SETTINGS_FILES = r"(config|search|base|recipe)\.yaml"


class Upload(NamedTuple):
    mirror: Mirror
    lease: Lease


class OutputFolder:
    """With a `uri`, `path` is a copy on this machine, and `sync` sends its changes to the store."""

    WRITER_NEEDS: ClassVar[str] = EVERYTHING

    def __init__(self, path: PathLike, uri: Uri | None = None, upload: Upload | None = None) -> None:
        self.path, self.uri, self._upload = local_path(path, "This folder"), uri, upload

    @classmethod
    @contextmanager
    def to_write(cls, place: PathLike) -> Iterator[Self]:
        """Until it is `locked`, a store's copy holds only the files of settings."""
        if not isinstance(uri := parse_place(place), Uri):
            yield cls(uri)
            return
        with reaped_folder("writing-", cache_folder("stores")) as scratch:
            mirror = Mirror(store := Store(uri), scratch / Path(uri.bucket, uri.key).name)
            mirror.pull(SETTINGS_FILES)
            yield cls(mirror.folder, uri, Upload(mirror, Lease(store)))

    def __str__(self) -> str:
        """What the user calls it, and what names it on any node."""
        return str(self.uri or self.path)

    def inside[Folder: OutputFolder](self, kind: type[Folder], name: str) -> Folder:
        return kind(self.path / name, self.uri and self.uri / name, self._upload)

    def require_empty(self, advice: str = "") -> None:
        if Store(self.uri).stamp() if self.uri else self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self} is a file. Name a new folder with --out.")
        names = Store(self.uri).files() if self.uri else (file.name for file in self.path.glob("*"))
        if any(not name.startswith((LOCK, UNFINISHED)) for name in names):
            raise UserError(f"{self} is not empty, and will not be overwritten. Choose another --out{advice}.")

    def unfinished(self) -> list[Path]:
        """What a killed writer left behind."""
        return list(self.path.glob(f"{UNFINISHED}*"))

    @contextmanager
    def locked(self, wait: bool = False) -> Iterator[None]:
        """With `wait`, another writer is waited for, and not refused."""
        with self._locked_here(wait), self._leased(wait):
            for left in self.unfinished():
                shutil.rmtree(left) if left.is_dir() else left.unlink()
            yield

    def sync(self) -> None:
        if self._upload:
            self._upload.lease.require_held()
            self._upload.mirror.push()

    def send(self, *names: str) -> None:
        """Files that anyone may write at any time, such as an evaluation's."""
        if self.uri:
            for name in names:
                Store(self.uri).upload(self.path / name, name)

    def refresh(self) -> None:
        """Takes in what others have written in the store."""
        if self._upload:
            self.sync()
            self._upload.mirror.pull(self.WRITER_NEEDS)

    def remove(self, name: str) -> None:
        """A folder in it, which others may have written."""
        shutil.rmtree(self.path / name, ignore_errors=True)
        if self.uri:
            for each in (store := Store(self.uri / name)).files():
                store.delete(each)

    @contextmanager
    def _locked_here(self, wait: bool) -> Iterator[None]:
        """The system frees the lock when its process dies, however it dies."""
        lock, existed = FileLock(self.path / LOCK, timeout=-1 if wait else 0), self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise UserError(f"Another process is writing to {self}.") from None
        except OSError as error:
            raise UserError(f"{self.path} cannot be written: {error.strerror}.") from None
        try:
            yield
        finally:
            if not (existed or wait) and [file.name for file in self.path.iterdir()] == [LOCK]:
                shutil.rmtree(self.path)
            lock.release()

    @contextmanager
    def _leased(self, wait: bool) -> Iterator[None]:
        if self._upload is None:
            yield
            return
        with self._upload.lease.held(wait):
            self._upload.mirror.pull(self.WRITER_NEEDS)
            yield
            self.sync()
