"""One folder of an object store, through pyarrow. An object appears whole or not at all, and nothing is renamed."""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from thoraxrl.errors import UserError, first_line
from thoraxrl.progress import warn
from thoraxrl.stores.places import Uri

PATIENCE_SECONDS, RETRY_SECONDS = 600, 2
COPY_BYTES = 2**23
REFUSALS = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|NO_SUCH_BUCKET|PERMISSION_DENIED")

# A bucket that has answered is waited for when it is down. One that never has is more likely a mistake.
_answered: dict[tuple[Uri, str], Any] = {}


class StoreRefusal(UserError):
    """Asking again would not help."""


class Stamp(NamedTuple):
    size: int
    mtime_ns: int


class Store:
    def __init__(self, uri: Uri) -> None:
        self.uri = uri

    def __truediv__(self, name: str) -> Store:
        return Store(self.uri / name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Each node uses its own credentials."""
        return _known_store, (self.uri,)

    @property
    def endpoint(self) -> str:
        """Buckets of one name on two servers are not the same."""
        return self.uri.query or os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")

    @property
    def filesystem(self) -> Any:
        return self._connection[0]

    @property
    def root(self) -> str:
        return f"{self._connection[1]}/{self.uri.key}".strip("/")

    def files(self, patient: bool = True) -> dict[str, Stamp]:
        """Every object below it, by its relative name."""
        from pyarrow.fs import FileSelector

        selector = FileSelector(self.root, allow_not_found=True, recursive=True)
        found = self._asked(partial(self.filesystem.get_file_info, selector), patient)
        named = {each.path.removeprefix(f"{self.root}/"): each for each in found if each.is_file}
        # Any text can be a key, and one with these parts would be written outside the local copy.
        safe = (name for name in named if {"", ".", ".."}.isdisjoint(name.split("/")))
        return {name: Stamp(named[name].size, named[name].mtime_ns) for name in safe}

    def stamp(self) -> Stamp | None:
        """None unless it is one object."""
        found = self._asked(partial(self.filesystem.get_file_info, self.root)) if self.uri.key else None
        return Stamp(found.size, found.mtime_ns) if found and found.is_file else None

    def download(self, name: str, file: Path) -> None:
        def copy() -> None:
            with self.filesystem.open_input_stream(self._path(name), compression=None) as source, file.open("wb") as to:
                shutil.copyfileobj(source, to, COPY_BYTES)

        self._asked(copy)

    def upload(self, file: Path, name: str) -> None:
        def copy() -> None:
            with file.open("rb") as source, self._writing(name) as to:
                shutil.copyfileobj(source, to, COPY_BYTES)

        self._asked(copy)

    def touch(self, name: str, patient: bool = True) -> None:
        self._asked(lambda: self._writing(name).close(), patient)

    def delete(self, name: str, patient: bool = True) -> None:
        with suppress(FileNotFoundError):
            self._asked(partial(self.filesystem.delete_file, self._path(name)), patient)

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def _writing(self, name: str) -> Any:
        return self.filesystem.open_output_stream(self._path(name), compression=None)  # Or a .gz is packed again.

    @property
    def _bucket(self) -> tuple[Uri, str]:
        return self.uri._replace(key=""), self.endpoint

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        from pyarrow.fs import FileSystem

        if _answered.get(self._bucket) is None:
            try:
                connection = FileSystem.from_uri(str(self._bucket[0]))
                if self._bucket not in _answered:
                    self._require_bucket(*connection)
            except (OSError, ValueError, NotImplementedError) as error:
                raise UserError(f"{self.uri} cannot be reached: {first_line(error)}") from None
            _answered[self._bucket] = connection
        return _answered[self._bucket]

    def _require_bucket(self, filesystem: Any, bucket: str) -> None:
        from pyarrow.fs import FileSelector, FileType

        if filesystem.get_file_info(FileSelector(f"{bucket}/{self.uri.key}".strip("/"), allow_not_found=True)):
            return
        with suppress(OSError):  # A role may be allowed its own folder alone.
            if filesystem.get_file_info(bucket).type == FileType.NotFound:
                raise UserError(f"{self.uri}: there is no bucket '{self.uri.bucket}'.")

    def _asked[Answer](self, request: Callable[[], Answer], patient: bool = True) -> Answer:
        deadline = None
        while True:
            try:
                return request()
            except OSError as error:
                if error.errno is not None:  # It is about a local file, or an object that is not there.
                    raise
                if REFUSALS.search(cause := first_line(error)):
                    raise StoreRefusal(f"{self.uri}: {cause}") from None
                if not patient or (deadline and time.monotonic() > deadline):
                    raise OSError(None, cause, str(self.uri)) from None
                if deadline is None:
                    warn(f"{self.uri} does not answer. Trying again for up to {PATIENCE_SECONDS} s.")
                    deadline = time.monotonic() + PATIENCE_SECONDS
            time.sleep(RETRY_SECONDS)


def _known_store(uri: Uri) -> Store:
    store = Store(uri)
    _answered.setdefault(store._bucket, None)
    return store
