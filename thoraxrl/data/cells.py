"""The values that cells hold, in the spellings that people use."""

import json
import re
import unicodedata
from functools import lru_cache

from thoraxrl.data.studies import ABSENT, PRESENT, UNCERTAIN, name_key

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
LABEL_VALUES = {
    **dict.fromkeys(("1", "yes", "y", "true", "x", "present", "positive"), PRESENT),
    **dict.fromkeys(("0", "no", "n", "false", "", "nan", "absent", "negative"), ABSENT),
    **dict.fromkeys(("-1", "\u22121", "uncertain", "?"), UNCERTAIN),
}
FRONTAL, LATERAL = {"PA", "AP", "FRONTAL"}, {"LATERAL"}
VIEW_NAMES = {"ll": "LATERAL", "rl": "LATERAL", "lat": "LATERAL", "posteroanterior": "PA", "anteroposterior": "AP"}
AGE_UNITS = {"d": 365, "w": 52, "m": 12}


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).casefold()


def without_zero_decimals(cell: str) -> str:
    return re.sub(r"(?<=\d)[.,]0+$", "", cell)


def identifier(cell: str) -> str:
    """One patient is 00017 in one table and 17 or 17.0 once a spreadsheet has saved it."""
    cell = _plain(cell)
    if cell.isdigit():
        return cell.lstrip("0") or "0"
    whole = re.fullmatch(r"0*(\d+)[.,]0+", cell)
    return whole[1] if whole else cell


@lru_cache(maxsize=1024)
def label_value(cell: str) -> int | None:
    """None for a cell that is no label."""
    return LABEL_VALUES.get(without_zero_decimals(_plain(cell)))


@lru_cache(maxsize=1024)
def view_name(cell: str) -> str:
    return VIEW_NAMES.get(name_key(cell), cell.upper())


@lru_cache(maxsize=1024)
def sex_name(cell: str) -> str:
    return {"m": "male", "f": "female"}.get(cell.casefold(), cell.casefold())


@lru_cache(maxsize=1024)
def age_in_years(cell: str) -> float | None:
    """58, 58.0, or DICOM's 058Y and 006M."""
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?(?:e[-+]?\d+)?) ?([a-z]?)[a-z]*", _plain(cell))
    return float(match[1].replace(",", ".")) / AGE_UNITS.get(match[2], 1) if match else None


def items(cell: str, separators: str) -> list[str]:
    """The items of a JSON list, of a list as Python prints it, or between separators."""
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return [str(item).strip() for item in json.loads(cell)]
        except (ValueError, RecursionError):
            return [item for part in cell[1:-1].split(",") if (item := part.strip().strip("'\""))]
    return [item for part in re.split(f"[{separators}]", cell) if (item := part.strip())]
