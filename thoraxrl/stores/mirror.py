"""A local copy of a folder in a store."""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from thoraxrl.cache_entries import note_use, require_room
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, atomically, cache_folder
from thoraxrl.progress import track
from thoraxrl.stores.places import Uri, parse_place
from thoraxrl.stores.store import Stamp, Store

EVERYTHING = ".*"
NEVER_COPIED = re.compile(r"(?:^|/)\.(?:lock|partial-)")
# A folder counts only once it has one of these, so each is written last and deleted first.
SEALS = ("manifest.json", "model.json")
TRANSFERS_AT_ONCE, TRANSFERS_QUEUED = 16, 256
STAMP_SECONDS = 2.0  # A store gives times to the second.


class Mirror:
    def __init__(self, store: Store, folder: Path) -> None:
        self.store, self.folder = store, folder
        self._in_step: dict[str, Stamp] = {}

    def pull(self, wanted: str = EVERYTHING) -> None:
        """Makes the files whose names match the pattern `wanted` equal to the store's."""
        matches = re.compile(wanted, re.DOTALL).fullmatch
        theirs = {name: stamp for name, stamp in self.store.files().items() if matches(name)}
        for name in filter(matches, dict(self._local_files()).keys() - theirs.keys()):
            (self.folder / name).unlink()
            with suppress(OSError):  # A reader tells layouts apart by their folders.
                os.removedirs((self.folder / name).parent)
            self._in_step.pop(name, None)
        self.download({name: stamp for name, stamp in theirs.items() if not NEVER_COPIED.search(name)})

    def download(self, files: Mapping[str, Stamp]) -> None:
        """A copy has its object's size and time, and is fetched again when those change."""
        self.folder.mkdir(parents=True, exist_ok=True)
        stale = {name: stamp for name, stamp in files.items() if _stamp(self.folder / name) != stamp}
        require_room(self.folder, sum(stamp.size for stamp in stale.values()), f"A copy of {self.store.uri}")
        # Another write within the same second would otherwise leave a stale copy that looks current.
        newest = max((stamp.mtime_ns / 1e9 for stamp in stale.values()), default=0)
        time.sleep(min(STAMP_SECONDS, max(0, newest + STAMP_SECONDS - time.time())))

        def fetch(name: str) -> None:
            (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError), atomically(file) as partial:  # It may have just been pruned.
                self.store.download(name, partial)
                os.utime(partial, ns=(stale[name].mtime_ns,) * 2)

        with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as pool:
            for _ in track(pool.map(fetch, stale, buffersize=TRANSFERS_QUEUED), "Downloading", len(stale)):
                pass
        self._in_step |= {name: files[name] for name in files.keys() - stale.keys()}
        self._in_step |= {name: stamp for name in stale if (stamp := _stamp(self.folder / name))}

    def push(self) -> None:
        """Repeats what has changed here, in the order in which it was written. So the store is as safe from a crash."""
        ours = dict(self._local_files())
        changed = (name for name, stamp in ours.items() if self._in_step.get(name) != stamp)
        for name in sorted(changed, key=lambda name: (ours[name].mtime_ns, name.endswith(SEALS))):
            self.store.upload(self.folder / name, name)
            self._in_step[name] = ours[name]
        for name in sorted(self._in_step.keys() - ours.keys(), key=lambda name: not name.endswith(SEALS)):
            self.store.delete(name)
            del self._in_step[name]

    def _local_files(self) -> Iterator[tuple[str, Stamp]]:
        for folder, _, names in self.folder.walk():
            prefix = f"{folder.relative_to(self.folder).as_posix()}/".removeprefix("./")
            for name in names:
                if not NEVER_COPIED.search(prefix + name) and (stamp := _stamp(folder / name)):
                    yield prefix + name, stamp


def cached_path(uri: Uri) -> Path:
    """Where this machine keeps its copy. Below the bucket, it has the store's own layout."""
    server = hashlib.sha256(Store(uri).endpoint.encode()).hexdigest()[:8]
    return cache_folder("stores") / f"{uri.scheme}-{server}" / uri.bucket / uri.key


def fetched(place: PathLike, wanted: str = EVERYTHING, *, with_folder: tuple[str, ...] = ()) -> Path:
    """A local path as it is, or an up-to-date copy of a URI's file or folder, to be read.

    A file with one of the suffixes `with_folder` names other files, and comes with all of its folder.
    """
    if not isinstance(uri := parse_place(place), Uri):
        return uri
    path, bucket = cached_path(uri), cached_path(uri._replace(key=""))
    stamp = Store(uri).stamp()
    with FileLock(bucket.with_name(f"{bucket.name}.lock")):
        bucket.mkdir(exist_ok=True)
        note_use(bucket, f"copies from {uri._replace(key='')}")
        if stamp and not path.name.lower().endswith(with_folder):
            Mirror(Store(uri.parent), path.parent).download({path.name: stamp})
            return path
        folder = uri.parent if stamp else uri
        Mirror(Store(folder), cached_path(folder)).pull(wanted)
        if not (stamp or any(path.iterdir())):
            raise UserError(f"{uri} does not exist, or holds nothing of this kind.")
    return path


def with_uris(paths: Sequence[str], fetched_from: Sequence[Uri]) -> list[str]:
    """Those of the `paths` that are copies from these URIs' buckets get their names in the store."""
    buckets = {f"{cached_path(bucket)}/": bucket for bucket in {uri._replace(key="") for uri in fetched_from}}
    return [
        next((str(uri / path.removeprefix(copy)) for copy, uri in buckets.items() if path.startswith(copy)), path)
        for path in paths
    ]


def _stamp(file: Path) -> Stamp | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return Stamp(status.st_size, status.st_mtime_ns)
