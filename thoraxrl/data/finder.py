"""Finding the files that a table names."""

import filecmp
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from thoraxrl.errors import first_few

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".dcm", ".dicom")
ABSOLUTE = re.compile(r"[a-z]:/|/")

# CheXpert's. They name one image, whichever batch or split folder they are in.
STUDY_FOLDERS = re.compile(r"(?:^|[/\\])(patient\d+)[/\\](study\d+)[/\\][^/\\]+$")
# Data sets that keep their tables in such a folder have their images beside it.
TABLE_FOLDER = re.compile(r"annotations|\w*_expert_labels", re.IGNORECASE)


def image_root(folder: Path) -> Path:
    """Where the images are, for the tables in a folder."""
    if not TABLE_FOLDER.fullmatch(folder.name):
        return folder
    has_images = any(name.lower().endswith(IMAGE_SUFFIXES) for _, names in walk(folder) for name in names)
    return folder if has_images else folder.parent


def walk(root: Path) -> Iterator[tuple[str, list[str]]]:
    """Each folder and its files, in order, following links, and without what systems and editors leave behind."""
    visited = {os.path.realpath(root)}
    waiting = [str(root)]
    while waiting:
        folder, names, children = waiting.pop(), [], []
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith((".", "~$", "__MACOSX")):
                    continue
                if not entry.is_dir():
                    names.append(entry.name)
                elif not os.access(entry.path, os.R_OK | os.X_OK):
                    continue  # such as lost+found. An image inside it is reported as missing.
                elif not entry.is_symlink():
                    children.append(entry.path)
                elif (target := os.path.realpath(entry.path)) not in visited:
                    visited.add(target)
                    children.append(entry.path)
        yield folder, sorted(names)
        waiting += sorted(children, reverse=True)


class ImageFinder:
    """A name may be a whole path, or its last parts, in any letter case and with any image extension."""

    def __init__(self, root: Path, table_folder: Path | None = None) -> None:
        self._root, self._prefix, self._table_folder = root, f"{root}{os.sep}", table_folder or root

    def find(self, name: str) -> str:
        """A LookupError says why there is no one such file."""
        # Where images lie in sub-folders, each has one name, and asking the disk first would only waste time.
        if "_index" in vars(self) and "/" not in name and len(only := self._index.get(_stem(name), [])) == 1:
            return only[0]
        direct = name if name.startswith(os.sep) else self._prefix + name.replace("\\", "/")
        if os.path.isfile(direct):  # noqa: PTH113  A Path for each of 377,000 files costs seconds.
            return direct
        if name.startswith("..") and (beside := self._table_folder / name.replace("\\", "/")).is_file():
            return str(beside)
        parts = posixpath.normpath(_comparable(name)).split("/")
        # A whole path from another machine shares only its end with the files here.
        tails = range(len(parts)) if ABSOLUTE.match(_comparable(name)) else [0]
        if len(parts) > 3 and STUDY_FOLDERS.search(name):
            tails = [*tails, len(parts) - 3]
        for start in tails:
            if matches := self._ending_in("/".join(parts[start:])):
                if all(filecmp.cmp(matches[0], other, shallow=False) for other in matches[1:]):
                    return matches[0]
                raise LookupError(f"image '{name}' could be any of {first_few(matches)}")
        raise LookupError(f"image '{name}' is not under {self._root}")

    def has(self, name: str) -> bool:
        return bool(self._ending_in(_comparable(name)))

    def _ending_in(self, wanted: str) -> list[str]:
        stem = _without_suffix(wanted)
        candidates = self._index.get("/".join(stem.split("/")[-3:]), [])
        if len(candidates) == 1 and stem.count("/") < 3:
            return candidates
        whole = _comparable(self._prefix) + stem
        for fits in (
            lambda path: _without_suffix(path) == whole and path.endswith(wanted),
            lambda path: path.endswith(f"/{wanted}"),
            lambda path: _without_suffix(path).endswith(f"/{stem}"),
        ):
            if matches := [path for path in candidates if fits(_comparable(path))]:
                return matches
        return []

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """By the last one, two and three parts of each path: in some sets every file is called 0 or view1."""
        index: dict[str, list[str]] = defaultdict(list)
        for folder, names in walk(self._root):
            *_, grandparent, parent = _comparable(f"//{folder}").split("/")
            for name in names:
                stem, path = _stem(name), f"{folder}{os.sep}{name}"
                for tail in (stem, f"{parent}/{stem}", f"{grandparent}/{parent}/{stem}"):
                    index[tail].append(path)
        return index


def _comparable(path: str) -> str:
    return unicodedata.normalize("NFC", path.replace("\\", "/").lower())


def _without_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.endswith(IMAGE_SUFFIXES) else path


def _stem(name: str) -> str:
    return _without_suffix(_comparable(name))
