"""What the cache holds, when each part was last used, and whether there is room for more."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from thoraxrl.errors import UserError
from thoraxrl.files import cache_folder

ABOUT = ".about"
# THORAXRL_CACHE may name a folder with other things in it, so only our own names count. The group names the entry.
NAMES = {
    "images": re.compile(r"([0-9a-f]{24})\.(?:pixels|partial|broken|fingerprints|about)"),
    "features": re.compile(r"([0-9a-f]{24}-[a-z]+(?::\d+)?-b?float\d\d)(?:\.sqlite|\.sqlite-journal|\.about)?"),
    # A run that is being written to a store works in a folder beside the copies.
    "stores": re.compile(r"((?!writing-)[a-z0-9]+-[0-9a-f]{8}/[^/]+?)(?:\.about|(?<!\.lock))"),
}


class Entry(NamedTuple):
    kind: str
    name: str
    paths: list[Path]

    @property
    def about(self) -> str:
        return "".join(path.read_text("utf-8", "replace") for path in self.paths if path.suffix == ABOUT)

    @property
    def last_used(self) -> float:
        return max(path.stat().st_mtime for path in self.paths)

    @property
    def size(self) -> int:
        files = (file for path in self.paths for file in (path.rglob("*") if path.is_dir() else [path]))
        return sum(file.stat().st_size for file in files if file.is_file())

    def remove(self) -> None:
        for path in self.paths:
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def entries() -> Iterator[Entry]:
    for kind, pattern in NAMES.items():
        folder, found = cache_folder(kind), defaultdict(list)
        for path in sorted(folder.glob("*/*" if kind == "stores" else "*")):
            if ours := pattern.fullmatch(path.relative_to(folder).as_posix()):
                found[ours[1]].append(path)
        yield from (Entry(kind, name, paths) for name, paths in found.items())


def note_use(path: Path, about: str) -> None:
    """`path` is the entry's file, or its folder."""
    with suppress(OSError):  # A shared cache may be read-only.
        Path(f"{path if path.is_dir() else path.with_suffix('')}{ABOUT}").write_text(about, "utf-8", "replace")


def require_room(folder: Path, needed: int, what: str) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what} needs {needed / 1e9:.1f} GB and {folder} has {free / 1e9:.1f} GB free. Run "
            "`thoraxrl cache --prune`, or set THORAXRL_CACHE to a folder with more room."
        )
