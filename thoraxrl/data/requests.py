"""The studies that `predict` is asked about: files, folders or tables."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from thoraxrl.data import dicom, tables
from thoraxrl.data.cells import view_name
from thoraxrl.data.finder import IMAGE_SUFFIXES, walk
from thoraxrl.data.images import InMemory
from thoraxrl.data.layouts.table import ImageTable
from thoraxrl.data.limits import MAX_VIEWS
from thoraxrl.errors import UserError, first_few
from thoraxrl.progress import say

MOST_LOOSE_VIEWS = 4


class Request(NamedTuple):
    images: tuple[str, ...]
    id: str | None = None
    views: tuple[str, ...] = ()
    """The position of each image, where a header or the table says."""
    problem: str | None = None
    columns: Mapping[str, Any] = {}


def find_requests(paths: Sequence[Path | InMemory], files_are_views: bool) -> list[Request]:
    """With `files_are_views`, DICOM files are studies by their headers, and other files by folder or all as one."""
    if not paths:
        raise UserError("Name at least one image, folder or table.")
    found: list[Request | _File] = []
    for path in paths:
        if isinstance(path, InMemory):
            found.append(_File(path, "", None, False))
        elif not (path := path.expanduser()).exists():
            raise UserError(f"{path} does not exist.")
        elif path.is_dir():
            found += _in_folder(path)
        elif path.name.lower().endswith(tables.SUFFIXES):
            found += _in_table(path)
        else:
            found.append(_file(str(path), folder=""))
    files = [each for each in found if isinstance(each, _File)]
    if others := sum(file.is_other_object for file in files):
        if others == len(found):
            raise UserError(f"{first_few(list(map(str, paths)))}: there are only {dicom.NO_IMAGES}.")
        say(f"Left out: {others} {dicom.NO_IMAGES}.")
        files = [file for file in files if not file.is_other_object]
    studies = _studies(files) if files_are_views else [[file] for file in files]
    in_place_of = {id(study[0]): _request(study) for study in studies}  # Each study stands where its first file did.
    return [request for each in found if isinstance(request := in_place_of.get(id(each), each), Request)]


class _File(NamedTuple):
    path: str
    folder: str
    """Blank for a file that was named by itself."""
    header: dicom.Header | None
    is_dicom: bool

    @property
    def is_other_object(self) -> bool:
        return self.header is not None and not self.header.is_image


def _file(path: str, folder: str) -> _File:
    try:
        header = dicom.read_header(path)
        return _File(path, folder, header, bool(header) or dicom.is_meant_as_dicom(path))
    except OSError:
        return _File(path, folder, None, False)  # Decoding it will say why.


def _studies(files: Sequence[_File]) -> list[list[_File]]:
    def study_of(file: _File) -> tuple[str, ...]:
        if header := file.header:
            return "dicom", header.patient, header.study_uid or header.accession or file.path
        return ("damaged", file.path) if file.is_dicom else ("folder", file.folder)

    # Other files that are named beside the DICOM files of just one study are more views of it.
    named = {study_of(file) for file in files if file.header and not file.folder}
    same: dict[tuple[str, ...], tuple[str, ...]] = {("folder", ""): named.pop()} if len(named) == 1 else {}
    studies = defaultdict(list)
    for file in files:
        studies[same.get(study := study_of(file), study)].append(file)
    for (kind, folder, *_), own in studies.items():
        if kind == "folder" and folder and len(own) > MOST_LOOSE_VIEWS:
            raise UserError(
                f"{folder} holds {len(own)} images, and nothing says which are of one study. "
                "Give each study a folder, or list them in a table with study and image columns."
            )
        if sum(not file.header for file in own) > MAX_VIEWS:
            raise UserError(
                f"A writer takes the images named as one study, of at most {MAX_VIEWS} views. For more, give a table."
            )
    return list(studies.values())


def _request(files: Sequence[_File]) -> Request:
    views = tuple(view_name(file.header.view) if file.header else "" for file in files)
    problem = f"The study of {files[0].path} has more than {MAX_VIEWS} views." if len(files) > MAX_VIEWS else None
    return Request(tuple(file.path for file in files), None, views, problem)


def _in_folder(root: Path) -> list[_File]:
    every = (_file(str(Path(folder, name)), folder) for folder, names in walk(root) for name in names)
    files = [file for file in every if file.is_dicom or file.path.lower().endswith(IMAGE_SUFFIXES)]
    if not (files := [file for file in files if Path(file.path).name != "DICOMDIR"]):
        raise UserError(f"{root} holds no images.")
    return files


def _in_table(path: Path) -> list[Request]:
    dataset = ImageTable().read(path.absolute())
    requests = [Request(study.images, study.id, study.views, None, study.columns) for study in dataset.studies]
    for problem in reversed([each for each in dataset.problems if each.need is None]):
        images, id = (problem.study.images, problem.study.id) if problem.study else ((), path.name)
        requests.insert(problem.position, Request(images, id, problem=problem.message))
    if not requests:
        raise UserError(f"{path} lists no studies.")
    return requests
