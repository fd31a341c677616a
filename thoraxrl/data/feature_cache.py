"""A frozen network's features of each image, computed once and kept in one SQLite file."""

import hashlib
import io
import shutil
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import starmap
from typing import Any

import numpy as np

from thoraxrl.cache_entries import note_use, require_room
from thoraxrl.files import cache_folder
from thoraxrl.progress import progress_bar, warn

DISK_RESERVE_BYTES = 2**30  # for the run's own checkpoints
IMAGES_AT_ONCE = 32
WAIT_SECONDS = 600
SCHEMA = """
PRAGMA page_size = 16384;
CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, array BLOB, checksum INTEGER);
CREATE TABLE IF NOT EXISTS filled (name TEXT PRIMARY KEY);
"""

Gather = Callable[[Any], list[Any]]
Features = dict[bytes, np.ndarray]


class FeatureCache:
    """`fingerprint` must change with anything that changes what `encode` gives for an image."""

    def __init__(self, encode: Callable[[np.ndarray], np.ndarray], fingerprint: str, about: str = "") -> None:
        self._encode, self._warned = encode, False
        self.file = cache_folder("features") / f"{fingerprint}.sqlite"
        note_use(self.file, about)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        keys = list(map(_key, pixels))
        features = self._features(dict(zip(keys, pixels, strict=True)))
        return np.stack([features[key] for key in keys])

    def fill(self, pixels: np.ndarray, name: str, rank: int = 0, gather: Gather = lambda own: [own]) -> None:
        """Ahead of training. `name` must change with the `pixels`.

        Where several processes call it, `gather` gives each what all of them pass to it. They then share the work, and
        each ends with all the features, whether or not they share a disk.
        """
        if all(gather(self._query("SELECT 1 FROM filled WHERE name = ?", [(name,)]))):
            return
        row_of = {_key(view): row for row, view in enumerate(pixels)}
        own = row_of.keys() - {key for (key,) in self._query("SELECT image FROM features", [()])}
        if own:
            needed = len(own) * self._encode(np.array(pixels[:1])).nbytes
            require_room(self.file.parent, needed + DISK_RESERVE_BYTES, "The feature cache")
        shares = gather(own)
        lacking, step = sorted(set().union(*shares), key=row_of.__getitem__), IMAGES_AT_ONCE * len(shares)
        starts = np.arange(0, len(lacking), step)
        # In a random order, the trials of a search that start together each find most of the work done by the others.
        order = gather(np.random.default_rng().permutation(starts))[0]
        with progress_bar("Caching features", len(order), shown=rank == 0) as advance:
            for start in order:
                share = lacking[start : start + step][rank :: len(shares)]
                parts = gather(self._features({key: pixels[row_of[key]] for key in share}))
                self._receive({key: array for part in parts[:rank] + parts[rank + 1 :] for key, array in part.items()})
                advance()
        if not self._warned:
            self._query("INSERT OR IGNORE INTO filled VALUES (?)", [(name,)])

    def _features(self, views: Mapping[bytes, np.ndarray]) -> Features:
        found = self._query("SELECT image, array, checksum FROM features WHERE image = ?", [(key,) for key in views])
        features = {key: np.load(io.BytesIO(array)) for key, array, checksum in found if zlib.crc32(array) == checksum}
        if missing := [key for key in views if key not in features]:
            features |= (
                new := dict(zip(missing, self._encode(np.stack([views[key] for key in missing])), strict=True))
            )
            self._store(new)
        return features

    def _receive(self, features: Features) -> None:
        held = {key for (key,) in self._query("SELECT image FROM features WHERE image = ?", [(k,) for k in features])}
        self._store({key: array for key, array in features.items() if key not in held})

    def _store(self, features: Features) -> None:
        if shutil.disk_usage(self.file.parent).free > DISK_RESERVE_BYTES:
            self._query("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", list(starmap(_row, features.items())))
        else:
            self._warn("its disk is nearly full")

    def _query(self, statement: str, each: Sequence[tuple[Any, ...]]) -> list[Any]:
        """One transaction. A cache that fails only costs time, and a damaged one starts again."""
        try:
            with self._connected() as database:
                return [row for values in each for row in database.execute(statement, values)]
        except sqlite3.OperationalError as error:
            self._warn(str(error))
        except sqlite3.DatabaseError:
            self.file.unlink(missing_ok=True)
        return []

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Each time anew, so that the file can be pruned meanwhile."""
        with closing(sqlite3.connect(self.file, WAIT_SECONDS)) as database, database:
            database.executescript(SCHEMA)
            yield database

    def _warn(self, cause: str) -> None:
        if not self._warned:
            warn(f"{self.file} cannot be used: {cause}. Features that it lacks are computed each time, which is slow.")
        self._warned = True


def _key(view: np.ndarray) -> bytes:
    return hashlib.sha256(view.data).digest()[:16]


def _row(key: bytes, array: np.ndarray) -> tuple[bytes, bytes, int]:
    np.save(file := io.BytesIO(), array)
    return key, file.getvalue(), zlib.crc32(file.getbuffer())
