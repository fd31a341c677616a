"""Tables: reading them as people save them, and writing them so that text stays text."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from python_calamine import CalamineError, CalamineWorkbook

from thoraxrl.data.studies import name_key
from thoraxrl.errors import UserError
from thoraxrl.files import MAX_TEXT_BYTES, atomically, read_text

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".jsonl", ".ndjson")
DELIMITERS = ",;\t|"
MAX_ROWS_ABOVE_HEADER, MAX_COLUMNS = 20, 2000
FORMULA_START = re.compile(r"'*[=+\-@\t\r]")

Lines = Iterator[tuple[int, list[str]]]


class NoHeaderError(UserError):
    pass


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: list[Row]

    def position(self, *names: str) -> int | None:
        """Of the first of these columns that the table has."""
        keys = [name_key(name) for name in self.header]
        for name in names:
            if keys.count(name_key(name)) > 1:
                raise UserError(f"{self.path}: more than one column is named '{name}'.")
            if name_key(name) in keys:
                return keys.index(name_key(name))
        return None

    def columns(self, *names: str | tuple[str, ...]) -> list[Row]:
        """A tuple lists one column's possible names. A column that the table lacks is blank."""
        places = [self.position(*([name] if isinstance(name, str) else name)) for name in names]
        return [Row(line, tuple(["" if at is None else cells[at] for at in places])) for line, cells in self.rows]


def read_columns(path: Path, required: Sequence[str], optional: Sequence[str | tuple[str, ...]] = ()) -> list[Row]:
    wanted = set(map(name_key, required))
    description = f"the columns {', '.join(map(repr, required))}"
    return read_table(path, lambda names: wanted <= {*names}, description).columns(*required, *optional)


def read_table(path: Path, is_header: Callable[[Collection[str]], bool], description: str) -> Table:
    """The header is the first row whose `name_key`s satisfy `is_header`. Empty rows are passed over."""
    for lines in _readings(path):
        for _, cells in islice(lines, MAX_ROWS_ABOVE_HEADER + 1):
            if is_header([name_key(cell) for cell in cells if cell.strip()]):
                if len(cells) > MAX_COLUMNS:
                    raise UserError(f"{path} has more than {MAX_COLUMNS:,} columns.")
                return Table(path, [_unguard(cell.strip()) for cell in cells], _rows_below(len(cells), lines, path))
    raise NoHeaderError(f"{path}: no header row names {description}.")


def _readings(path: Path) -> Iterator[Lines]:
    """Each sheet of a workbook, or a text with each delimiter."""
    if path.suffix.lower() == ".xlsx":
        yield from _sheets(path)
    elif path.suffix.lower() in (".jsonl", ".ndjson", ".json"):
        yield _json_lines(path)
    else:
        text = read_text(path)
        yield from (_delimited(text, delimiter, path) for delimiter in DELIMITERS)


def _delimited(text: str, delimiter: str, path: Path) -> Lines:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        line = 1
        for cells in reader:
            # An unclosed quote would take all the rows below it into one cell.
            if reader.line_num > line and cells[-1].endswith(("\n", "\r")) and text.endswith(cells[-1][-200:]):
                raise csv.Error("a quote is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}.") from None


def _sheets(path: Path) -> Iterator[Lines]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_TEXT_BYTES // 2**20} MiB.")
        workbook = CalamineWorkbook.from_path(path)
        for name in workbook.sheet_names:
            rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            yield enumerate(([_as_text(value) for value in row] for row in rows), start=1)
    except (OSError, zipfile.BadZipFile, CalamineError) as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}.") from None


def _json_lines(path: Path) -> Lines:
    records: dict[int, dict[str, Any]] = {}
    for line, text in enumerate(re.split(r"\r\n?|\n", read_text(path)), start=1):
        try:
            if text.strip():
                records[line] = {**json.loads(text)}
        except ValueError, TypeError, RecursionError:
            raise UserError(f"{path}, line {line}: each line must be one JSON object.") from None
    header = list({key: None for record in records.values() for key in record})
    yield 0, header
    yield from ((line, [_as_text(record.get(key)) for key in header]) for line, record in records.items())


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else json.dumps(value) if isinstance(value, list | dict) else str(value)


def _rows_below(columns: int, lines: Lines, path: Path) -> list[Row]:
    rows = []
    for line, cells in lines:
        if not (text := "".join(cells)).strip():
            continue
        if len(cells) != columns:
            if "".join(cells[columns:]).strip():
                raise UserError(
                    f"{path}, line {line}: more cells than the header has columns. "
                    "Put quotes around text that holds the delimiter."
                )
            cells = (cells + [""] * columns)[:columns]
        stripped = map(str.strip, cells)
        rows.append(Row(line, tuple(map(_unguard, stripped) if "'" in text else stripped)))
    return rows


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        print_table(file, header, rows)


def print_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(file)
    writer.writerow(map(_guard, header))
    writer.writerows(map(_guard, row) for row in rows)


def _guard(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA_START.match(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell) else cell
