"""Delimited tables: reading them as people save them, and writing them so text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from thoraxrl.errors import UserError
from thoraxrl.files import atomically, read_text

DELIMITERS = ",;\t|"
MAX_ROWS_ABOVE_HEADER = 20
FORMULA_START = re.compile(r"'*[=+\-@\t\r]")


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]


def name_key(name: str) -> str:
    """A column or label name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def read_columns(path: Path, columns: Sequence[str]) -> list[Row]:
    """The named columns of each row that is not empty. The header is the first row to name them all."""
    text = read_text(path)
    wanted = [name_key(column) for column in columns]
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            for cells in islice(reader, MAX_ROWS_ABOVE_HEADER + 1):
                header = [name_key(cell) for cell in cells]
                if set(wanted) <= set(header):
                    return _rows_below(header, wanted, ((reader.line_num, row) for row in reader), path)
        except csv.Error as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}.") from None
    raise UserError(f"{path}: no header row names the columns {', '.join(map(repr, columns))}.")


def _rows_below(header: list[str], wanted: list[str], lines: Iterable[tuple[int, list[str]]], path: Path) -> list[Row]:
    for name in wanted:
        if header.count(name) > 1:
            raise UserError(f"{path}: more than one column is named '{name}'.")
    positions = [header.index(name) for name in wanted]
    rows = []
    for line, cells in lines:
        if not "".join(cells).strip():
            continue
        if "".join(cells[len(header) :]).strip():
            raise UserError(
                f"{path}, line {line}: more cells than the header has columns. "
                "Put quotes around text that holds the delimiter."
            )
        cells += [""] * (len(header) - len(cells))
        rows.append(Row(line, tuple(_unguard(cells[position].strip()) for position in positions)))
    return rows


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomically(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_guard, header))
        writer.writerows(map(_guard, row) for row in rows)


def _guard(cell: object) -> object:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA_START.match(cell) else cell


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA_START.match(cell) else cell
