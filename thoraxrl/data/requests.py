"""The studies that `predict` is asked about: files, folders or tables."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from thoraxrl.data import dicom, tables
from thoraxrl.data.finder import IMAGE_SUFFIXES, walk
from thoraxrl.data.layouts.table import TableReader
from thoraxrl.data.limits import MAX_VIEWS
from thoraxrl.errors import UserError, first_few

MOST_LOOSE_VIEWS = 4


class Request(NamedTuple):
    images: tuple[str, ...]
    id: str | None = None


def find_requests(paths: Sequence[Path], files_are_views: bool) -> list[Request]:
    """With `files_are_views`, the files named are one study, and so are those in each folder."""
    if not paths:
        raise UserError("Name at least one image, folder or table.")
    requests, loose = [], []
    for path in (each.expanduser() for each in paths):
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        if path.is_dir():
            requests += _in_folder(path, files_are_views)
        elif path.name.lower().endswith(tables.SUFFIXES):
            requests += _in_table(path)
        elif files_are_views:
            loose.append(str(path))
        else:
            requests.append(Request((str(path),)))
    if len(loose) > MAX_VIEWS:
        raise UserError(
            f"A writer takes the images named as one study, of at most {MAX_VIEWS} views. For more, give a table."
        )
    return [Request(tuple(loose)), *requests] if loose else requests


def _in_folder(root: Path, files_are_views: bool) -> list[Request]:
    """A DICOM header says which study a file is of. Other files have only their folder to say it."""
    studies: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for folder, names in walk(root):
        for path in (str(Path(folder, name)) for name in names):
            header = dicom.read_header(path)
            if header or path.lower().endswith(IMAGE_SUFFIXES):
                known = not files_are_views or header is not None
                studies[known, (header.study_uid or path if header else folder) if files_are_views else path].append(
                    path
                )
    if not studies:
        raise UserError(f"{root} holds no images.")
    for (known, folder), images in studies.items():
        if not known and len(images) > MOST_LOOSE_VIEWS:
            raise UserError(
                f"{folder} holds {len(images)} images, and nothing says which are of one study. "
                "Give each study a folder, or list them in a table with study and image columns."
            )
    return [Request(tuple(images)) for images in studies.values()]


def _in_table(path: Path) -> list[Request]:
    dataset = TableReader().read(path.absolute())
    if problems := [problem.message for problem in dataset.problems if problem.need is None]:
        raise UserError(first_few(problems, "\n"))
    if not dataset.studies:
        raise UserError(f"{path} lists no studies.")
    return [Request(study.images, study.id) for study in dataset.studies]
