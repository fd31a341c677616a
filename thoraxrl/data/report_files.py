"""Files that hold only reports: a table, one report a line as R2Gen writes them, or COCO's JSON."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from thoraxrl.data.cells import MISSING, without_zero_decimals
from thoraxrl.data.layouts.columns import USUAL_NAMES, holds_a_section
from thoraxrl.data.limits import MAX_CHARACTERS, MAX_WORDS, is_too_long
from thoraxrl.data.sections import Sections, split_sections
from thoraxrl.data.studies import name_key
from thoraxrl.data.tables import DELIMITERS, NoHeaderError, read_table
from thoraxrl.errors import UserError, first_few
from thoraxrl.files import read_text

REPORT_NAMES = USUAL_NAMES["report"].split()
# What stands above one column of reports, if anything. pandas calls a column with no name 0.
LONE_HEADER = re.compile(
    r"0|(?:(?:report|text|caption|impression|finding|pred(?:iction|icted)?|generated|hyp(?:othesis)?"
    r"|ref(?:erence)?|res|gt|groundtruth|target)s?){1,3}"
)
ID_NAMES = ("id", *(name for role in ("study", "accession", "image") for name in USUAL_NAMES[role].split()))
LONGEST_NAME = 3


class Report(NamedTuple):
    place: str
    id: str | None
    """None in a file that has no ids."""
    text: str
    cells: Mapping[str, str] = {}


def reports_to_score(path: Path) -> list[Report]:
    if path.suffix.lower() == ".json":
        return _checked(path, list(_coco(path)))
    try:
        table = read_table(path, lambda names: {"id", "report"} <= {*names}, "the columns 'id', 'report'")
        rows = zip(table.columns("id", "report"), table.rows, strict=True)
        cells = partial(zip, table.header, strict=True)
        return _checked(path, [Report(f"line {n}", id, text, dict(cells(row.cells))) for (n, (id, text)), row in rows])
    except NoHeaderError as error:
        if path.suffix.lower() in (".xlsx", ".jsonl", ".ndjson") or _is_a_table(text := read_text(path)):
            raise UserError(f"{error} A file with no header must hold one report a line, and nothing else.") from None
        return _checked(path, _lines(path, text))


def reports_to_label(path: Path, column: str | None) -> list[Report]:
    """The findings and the impression, from their own columns where the table has them."""
    sections = [] if column else [USUAL_NAMES[role].split() for role in Sections._fields]
    keys = {*map(name_key, [column] if column else REPORT_NAMES), *chain(*sections)}
    wanted = f"'{column}'" if column else "a column of reports. Name it with --column"
    table = read_table(path, lambda cells: not keys.isdisjoint(cells), wanted)
    id, whole = table.position(*ID_NAMES), table.position(*[column] if column else REPORT_NAMES)
    places = [table.position(*names) for names in sections]
    places = [at if at is not None and holds_a_section(table, at, whole) else None for at in places]

    def text_of(cells: Sequence[str]) -> str:
        report, *parts = ("" if at is None or cells[at] in MISSING else cells[at] for at in (whole, *places))
        if not any(parts):
            return report
        found = split_sections(report[:MAX_CHARACTERS])
        return "\n\n".join(found[n] if at is None else parts[n] for n, at in enumerate(places))

    return _checked(path, [Report(f"line {n}", None if id is None else row[id], text_of(row)) for n, row in table.rows])


def _checked(path: Path, reports: list[Report]) -> list[Report]:
    if not reports:
        raise UserError(f"{path} has no reports.")
    if long := [report.place for report in reports if is_too_long(report.text)]:
        raise UserError(f"{path}, {first_few(long)}: the report has more than {MAX_WORDS:,} words.")
    return reports


def _is_a_table(text: str) -> bool:
    """Whether it starts with several short cells, or every line starts with an id. Reports hold commas too."""
    lines = [line for line in text.splitlines()[:100] if line.strip()]
    for delimiter in DELIMITERS:
        rows = [next(csv.reader([line[:10_000]], delimiter=delimiter)) for line in lines]
        if rows and all(len(row) > 1 for row in rows):
            has_header = all(len(cell.split()) <= LONGEST_NAME and "." not in cell for cell in rows[0])
            if has_header or all(len(row[0].split()) <= 1 and not row[0].isalpha() for row in rows[1:] or rows):
                return True
    return False


def _lines(path: Path, text: str) -> list[Report]:
    """A blank line is an empty report. In a CSV, one that is empty or holds a comma may have quotes round it."""
    lines = io.StringIO(text, newline=None)
    try:
        texts = list(lines if path.suffix.lower() == ".txt" else map(",".join, csv.reader(lines)))
    except csv.Error as error:
        raise UserError(f"{path}: {error}.") from None
    reports = [Report(f"report {number}", None, each.strip().rstrip(",")) for number, each in enumerate(texts, start=1)]
    return reports[1:] if reports and LONE_HEADER.fullmatch(name_key(reports[0].text)) else reports


def _coco(path: Path) -> Iterator[Report]:
    """A list of results, a file of annotations, or the captions by id that the scorers take."""
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    entries = content
    if isinstance(content, dict):
        by_id = [
            {"image_id": id, "caption": each} for id, own in content.items() if isinstance(own, list) for each in own
        ]
        entries = content.get("annotations", by_id)
    for number, entry in enumerate(entries if isinstance(entries, list) else [None], start=1):
        if not (isinstance(entry, dict) and "image_id" in entry and isinstance(entry.get("caption"), str)):
            raise UserError(f"{path}, entry {number}: COCO's JSON lists objects with an image_id and a caption.")
        yield Report(f"entry {number}", without_zero_decimals(str(entry["image_id"])), entry["caption"])
