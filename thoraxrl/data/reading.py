"""From a path to a data set with all its splits."""

from pathlib import Path

from thoraxrl import plugins
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.splits import complete_splits
from thoraxrl.data.studies import Dataset
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike

READERS_BY_SUFFIX = {".json": "r2gen", ".csv": "nih", ".tsv": "nih"}


def read_dataset(path: PathLike, settings: DataSettings | None = None) -> Dataset:
    """Read a folder or a table, recognising its layout from its files."""
    settings, given = settings or DataSettings(), Path(path).expanduser().absolute()
    if not given.exists():
        raise UserError(f"{given} does not exist.")
    # A table may be a link into a store of files, with its images beside the link.
    source = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    name = settings.reader or _recognise(source)
    reader = plugins.construct(name, plugins.find("readers", name, Reader), options=settings.options)
    return complete_splits(reader.read(source), settings)


def _recognise(path: Path) -> str:
    marks: list[str] = []
    for name in (*plugins.BUILT_IN["readers"], *plugins.installed("readers")):
        reader = plugins.find("readers", name, Reader)
        if reader.recognises(path):
            return name
        marks += reader.TABLE_NAMES
    if path.is_file() and path.suffix.lower() in READERS_BY_SUFFIX:
        return READERS_BY_SUFFIX[path.suffix.lower()]
    raise UserError(f"{path} is not a data set. Give one of these files, or its folder: {', '.join(marks)}.")
