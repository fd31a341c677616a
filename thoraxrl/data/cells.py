"""The values that cells hold, in the spellings that people use."""

import json
import math
import re
import unicodedata
from functools import lru_cache

from thoraxrl.data.studies import ABSENT, PRESENT, UNCERTAIN, UNKNOWN, label_key, name_key

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# How pandas, R, Excel and databases write a cell that has no value.
_MISSING = r"nan NaN NAN NaT NA N/A n/a N/a n.a. N.A. #N/A <NA> null NULL Null \N"
MISSING = frozenset(_MISSING.split())
LABEL_VALUES = {
    **dict.fromkeys(("yes", "y", "true", "x", "+", "present", "positive"), PRESENT),
    **dict.fromkeys(("no", "n", "false", "", "-", "absent", "negative"), ABSENT),
    **dict.fromkeys(("uncertain", "?", "hedge"), UNCERTAIN),
    **dict.fromkeys((*map(str.casefold, MISSING), "unknown"), UNKNOWN),
}
NOTHING_FOUND = re.compile(
    r"no(?:acute|significant)?(?:findings?|abnormality|abnormalities|disease)|normal(?:study|chest)?|none|negative|nil|nad"
)
# These say nothing of what the study shows. Excel's errors come second, and PadChest's marks last.
NO_DIAGNOSIS = re.compile(
    r"|nan|nat|na|null|unknown|missing|not(?:available|applicable|reported)|value|ref|name|div0"
    r"|exclude|suboptimalstudy|unchanged"
)
# A set or a tuple as Python prints it, or a vector as R does.
OTHER_LIST = re.compile(r"(?:c?\(|\{)\s*(['\"].*)[)}]|set\(\)|character\(0\)", re.DOTALL)
ROUNDED_ID = re.compile(r"\d[.,]\d+e\+(?:1[1-9]|[2-9]\d)", re.IGNORECASE)
QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
FRONTAL, LATERAL = {"PA", "AP", "FRONTAL"}, {"LATERAL"}
VIEW_NAMES = {
    **dict.fromkeys(("l", "ll", "rl", "lat"), "LATERAL"),
    **dict.fromkeys(("anteroposterior", "aphorizontal"), "AP"),
    "posteroanterior": "PA",
    **dict.fromkeys(("nan", "na", "unk"), ""),
}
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
    if (plain := _plain(cell)) in LABEL_VALUES:
        return LABEL_VALUES[plain]
    return int(value) if (value := number(cell)) in (PRESENT, ABSENT, UNCERTAIN) else None


@lru_cache(maxsize=2**16)
def listed_labels(cell: str) -> tuple[tuple[str, str], ...] | None:
    """The key and the spelling of each label in a list of them. None where the labels are unknown."""
    if other := OTHER_LIST.fullmatch(cell):
        cell = f"[{other[1] or ''}]"
    listed = [(label_key(name), name) for name in items(cell, "|;,")]
    known = [each for each in listed if not NO_DIAGNOSIS.fullmatch(each[0])]
    return None if listed and not known else tuple(each for each in known if not NOTHING_FOUND.fullmatch(each[0]))


def number(cell: str) -> float | None:
    try:
        value = float(_plain(cell).replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None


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
    """The items of a JSON list, of a list as Python or NumPy prints it, or between separators."""
    if cell.startswith("[") and cell.endswith("]"):
        try:
            return ["" if item is None else str(item).strip() for item in json.loads(cell)]
        except ValueError, RecursionError:
            quoted = [(single or double).strip() for single, double in QUOTED.findall(cell)]
            return quoted or items(cell[1:-1], ",")
    return [item for part in re.split(f"[{separators}]", cell) if (item := part.strip())]
