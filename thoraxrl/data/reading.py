"""From a path to a data set with all its splits."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from thoraxrl import plugins
from thoraxrl.data import tables
from thoraxrl.data.context import with_context
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.layouts.table import TableReader
from thoraxrl.data.leaks import shared_images, shared_patients
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.splits import as_one_split, complete_splits, limited, with_fold
from thoraxrl.data.studies import SPLITS, Dataset, Problem
from thoraxrl.errors import UserError, first_few, suggest
from thoraxrl.files import PathLike
from thoraxrl.stores.mirror import fetched

MOST_WRAPPING_FOLDERS = 20
NAMING_IMAGES = (*tables.SUFFIXES, ".json", ".txt", ".gz")


def read_dataset(path: PathLike, settings: DataSettings | None = None, whole_as: str | None = None) -> Dataset:
    """Read a folder or a table, recognising its layout from its files.

    Data that names no splits is divided at random, unless all of it is to be the split `whole_as`.
    """
    settings = settings or DataSettings()
    given = fetched(path, with_folder=() if settings.images else NAMING_IMAGES).absolute()
    if settings.images:
        settings = settings.model_copy(update={"images": str(fetched(settings.images))})
    if not given.exists():
        raise UserError(f"{given} does not exist.")
    # A table may be a link into a store of files, with its images beside the link.
    source = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    name, source = (settings.reader, source) if settings.reader else _recognise(source)
    reader = plugins.construct(name, plugins.find("readers", name, Reader), options=settings.options)
    reader.settings = settings
    with _without_collection():
        dataset = replace(reader.read(source), official=reader.OFFICIAL)
        if dataset.label_question and not any(study.report for study in dataset.studies):
            raise UserError(dataset.label_question)
        if whole_as and dataset.given_splits <= {"train"}:
            dataset = as_one_split(dataset, whole_as)
        else:
            dataset = _with_leaks(with_fold(complete_splits(dataset, settings), settings))
        if not (dataset.studies or dataset.problems or dataset.gaps):
            raise UserError(f"{dataset.source} lists no studies.")
        dataset = limited(with_context(dataset, settings), settings)
        return replace(_with_labels(dataset, settings), skip_problems=settings.skip_problems)


@contextmanager
def _without_collection() -> Iterator[None]:
    """While millions of small objects are made, the collector would take as long as the reading."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _recognise(path: Path) -> tuple[str, Path]:
    """An archive often unpacks into a folder of its own, so the folders just below are tried too."""
    names = (*plugins.BUILT_IN["readers"], *plugins.installed("readers"))
    readers = {name: plugins.find("readers", name, Reader) for name in names if name != "table"}
    below = sorted(each for each in path.iterdir() if each.is_dir()) if path.is_dir() else []
    for places in ([path], below if len(below) <= MOST_WRAPPING_FOLDERS else []):
        found = [(name, place) for place in places for name, kind in readers.items() if kind.recognises(place)]
        if len({place for _, place in found}) > 1:
            raise UserError(f"{path} holds several data sets. Name one: {first_few([str(p) for _, p in found])}.")
        if found:
            return found[0]
        if TableReader.recognises(path):
            return "table", path
    marks = ", ".join(kind.TABLE_NAMES[0] for kind in readers.values() if kind.TABLE_NAMES)
    raise UserError(
        f"{path} is not a data set. Give a table of your own (CSV, TSV, xlsx, JSON Lines), "
        f"or a folder with one of: {marks}."
    )


def _with_labels(dataset: Dataset, settings: DataSettings) -> Dataset:
    if not (settings.labels or settings.unseen) or dataset.label_question:
        return dataset
    wanted = settings.label_names or dataset.label_names
    if missing := [name for name in (*wanted, *settings.unseen) if dataset.find_label(name) is None]:
        hint = suggest(missing[0], dataset.label_names) if dataset.label_names else "It has no labels of its own."
        raise UserError(f"{dataset.source} has no label '{missing[0]}'. {hint}")
    unseen = set(map(dataset.find_label, settings.unseen))
    names = dict.fromkeys(name for name in map(dataset.find_label, wanted) if name and name not in unseen)
    if not names:
        raise UserError("data.unseen leaves no label to learn.")
    return replace(dataset, label_names=tuple(names))


def _with_leaks(dataset: Dataset) -> Dataset:
    """A published split has to stay as it is, to be compared with. A user's own can be mended."""
    leaks = shared_patients(dataset.studies)
    if dataset.official:
        note = f"The official split overlaps for {len(leaks)} patients: {first_few(leaks, '; ')}."
        return replace(dataset, notes=(*dataset.notes, note)) if leaks else dataset
    found = [f"{dataset.source}: {leak}." for leak in leaks + shared_images(dataset.studies)]
    problems = tuple(Problem(message, split, skippable=False) for message in found for split in SPLITS)
    return replace(dataset, problems=dataset.problems + problems)
