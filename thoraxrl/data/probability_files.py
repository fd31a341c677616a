"""Any classifier's table of probabilities, and the table of true labels to score it on."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thoraxrl.data.cells import label_value, listed_labels, number, without_zero_decimals
from thoraxrl.data.layouts.columns import USUAL_NAMES
from thoraxrl.data.report_files import ID_NAMES
from thoraxrl.data.studies import ABSENT, PRESENT, label_key, name_key
from thoraxrl.data.tables import Row, Table, read_table
from thoraxrl.errors import UserError, first_few

TRUE_SUFFIX = " (true)"  # as `evaluate` writes the labels beside its probabilities
NOT_LABELS = {name for role, names in USUAL_NAMES.items() for name in names.split()} | {"", "index", "unnamed0"}
IGNORED = -1


class ScoredLabels(NamedTuple):
    names: list[str]
    probabilities: np.ndarray  # [studies, labels]
    targets: np.ndarray  # [studies, labels]
    rows: list[dict[str, str]]
    """The cells of each study in the table of true labels."""
    unscored: list[str]


def holds_probabilities(path: Path) -> bool:
    """Whether it is a table with ids and with no column of reports."""
    try:
        return path.suffix.lower() not in (".json", ".txt") and _table(path).position("report") is None
    except UserError:
        return False


def read_scored_labels(predictions: Path, references: Path) -> ScoredLabels:
    """The true labels are a column for each, or one that lists them. Uncertain ones are ignored."""
    ours, truth = _table(predictions), _table(references)
    answers, wanted = _by_id(ours), _by_id(truth)
    for table, own, other in ((ours, answers, wanted), (truth, wanted, answers)):
        if missing := [id for id in other if id not in own]:
            raise UserError(f"{table.path} has no row for these ids of the other table: {first_few(missing)}.")
    rows, ids = [wanted[id] for id in sorted(wanted)], sorted(wanted)
    columns = {name: at for at, name in enumerate(ours.header) if name_key(name) not in NOT_LABELS}
    targets = {name: _targets(truth, rows, name) for name in columns if not name.endswith(TRUE_SUFFIX)}
    if not (names := [name for name, own in targets.items() if own is not None]):
        raise UserError(f"{predictions} has no column `report`, and none that is named as a label of {references}.")
    positions = [ours.position(name) or 0 for name in names]
    probabilities = [[_probability(ours, answers[id], at) for at in positions] for id in ids]
    cells = [dict(zip(truth.header, row.cells, strict=True)) | {"study": id} for id, row in zip(ids, rows, strict=True)]
    unscored = [name for name in targets if name not in names]
    return ScoredLabels(names, np.array(probabilities), np.array([targets[name] for name in names]).T, cells, unscored)


def _table(path: Path) -> Table:
    return read_table(path, lambda cells: not {*ID_NAMES}.isdisjoint(cells), "a column of ids")


def _by_id(table: Table) -> dict[str, Row]:
    at, rows = table.position(*ID_NAMES) or 0, dict[str, Row]()
    for row in table.rows:
        if not (id := without_zero_decimals(row.cells[at])) or id in rows:
            raise UserError(f"{table.path}, line {row.line}: " + (f"the id '{id}' is used twice." if id else "no id."))
        rows[id] = row
    if not rows:
        raise UserError(f"{table.path} has no rows.")
    return rows


def _probability(table: Table, row: Row, at: int) -> float:
    if (value := number(row.cells[at])) is None or not 0 <= value <= 1:
        raise UserError(
            f"{table.path}, line {row.line}: '{row.cells[at]}' under {table.header[at]} is no probability from 0 to 1."
        )
    return value


def _targets(table: Table, rows: Sequence[Row], name: str) -> list[int] | None:
    keys = list(map(label_key, table.header))
    if found := [keys.index(key) for key in map(label_key, (name + TRUE_SUFFIX, name)) if key in keys]:
        values = [label_value(row.cells[found[0]]) for row in rows]
        for row in (row for row, value in zip(rows, values, strict=True) if value is None):
            raise UserError(f"{table.path}, line {row.line}: '{row.cells[found[0]]}' under {name} is not 1, 0 or -1.")
        return [value if value in (PRESENT, ABSENT) else IGNORED for value in values]
    if (at := table.position(*USUAL_NAMES["labels"].split())) is None:
        return None
    listed = (listed_labels(row.cells[at]) for row in rows)
    targets = [IGNORED if own is None else int(label_key(name) in dict(own)) for own in listed]
    return targets if PRESENT in targets else None
