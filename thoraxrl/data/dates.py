"""A column of dates or visit numbers, as the periods in which each study may have been made."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta

from dateutil.parser import parse

from thoraxrl.data.cells import without_zero_decimals

VISIT_NUMBER, SPREADSHEET_DAYS = re.compile(r"\d{1,4}"), re.compile(r"\d{5}(?:\.\d+)?")
YEAR_FIRST = re.compile(r"\d{4}(?:\d{4}|[-/.]\d\d?[-/.]\d)")
YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})")
MONTH_NAME = re.compile(r"(?:\d\d?\W+[a-z]{3,9}|[a-z]{3,9}\W+\d\d?)\W+\d{4}", re.IGNORECASE)
SPREADSHEET_START = datetime(1899, 12, 30)
MONTHS, DAY_SECONDS = 12, 24 * 3600
ADVICE = "Write the year first, as in 2024-03-31 or 2024-03-31 14:05"

Period = tuple[float, float]


def periods(cells: Collection[str]) -> dict[str, Period]:
    """Raises a ValueError that says what cannot be read."""
    plain = {cell: without_zero_decimals(" ".join(cell.split())) for cell in cells}
    if visits := {cell: int(own) for cell, own in plain.items() if VISIT_NUMBER.fullmatch(own)}:
        if len(visits) < len(plain):
            raise ValueError("the date column mixes dates with visit numbers")
        return {cell: (number, number) for cell, number in visits.items()}
    unordered = [found for own in plain.values() if (found := YEAR_LAST.match(own))]
    day_first, month_first = (any(int(found[part]) > MONTHS for found in unordered) for part in (1, 2))
    if unordered and day_first == month_first:
        raise ValueError(f"in dates such as '{unordered[0][0]}', the day cannot be told from the month. {ADVICE}")
    return {cell: _period(_moment(own, day_first)) for cell, own in plain.items()}


def _moment(cell: str, day_first: bool) -> datetime:
    if SPREADSHEET_DAYS.fullmatch(cell):
        return SPREADSHEET_START + timedelta(days=float(cell))
    with suppress(ValueError):  # It is a hundred times as quick.
        return datetime.fromisoformat(cell)
    try:
        if YEAR_FIRST.match(cell) or YEAR_LAST.match(cell) or MONTH_NAME.match(cell):
            return parse(cell, dayfirst=day_first and not YEAR_FIRST.match(cell))
        raise ValueError
    except ValueError, OverflowError:
        raise ValueError(f"the date '{cell}' cannot be read. {ADVICE}") from None


def _period(moment: datetime) -> Period:
    """A date with no time may be any moment of its day. A spreadsheet writes such a date with midnight."""
    start = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return start, start + (DAY_SECONDS - 1) * (moment.time() == time.min)
