"""The labels and the boxes in the rows of one study."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

from thoraxrl.data.cells import MISSING, identifier, label_value, listed_labels, number
from thoraxrl.data.layouts.annotations import Labels, Size, any_of, majority
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.columns import Columns
from thoraxrl.data.layouts.label_columns import LabelColumns
from thoraxrl.data.studies import ABSENT, PRESENT, Box
from thoraxrl.data.tables import Row, Table, read_columns
from thoraxrl.errors import first_few

VALUE_NAMES = ("present", "presence", "value", "positive", "status", "result")
WIDTH_NAMES = ("image_width", "original_width", "orig_width", "dim1")
HEIGHT_NAMES = ("image_height", "original_height", "orig_height", "dim0")


class TableLabels:
    def __init__(self, columns: Columns, chosen: LabelColumns, collector: StudyCollector) -> None:
        self._columns, self._table, self._collector = columns, columns.table, collector
        self._listed, self.question = chosen.listed, chosen.question
        self._flags = {columns.table.header[at]: at for at in chosen.flags}
        for at in chosen.flags:
            self._table.position(self._table.header[at])  # refuses two of one name
        self.places = [*chosen.flags, *[chosen.listed or 0] * (chosen.listed is not None)]
        # Where no cell says no, N/A is how the program that saved the table wrote its blanks.
        self._may_be_unknown = {
            name for name, at in self._flags.items() if ABSENT in map(label_value, columns.some_cells(at))
        }
        value = None if self._listed is None else self._table.position(*VALUE_NAMES)
        self._value = value if value in columns.free and columns.holds_flags(value) else None
        """In a table with a row for each label, the column that says whether it is present."""
        self.places += [self._value] if self._value is not None else []
        self._reader = columns.roles.get("reader")
        self._spellings: dict[str, str] = {}
        self.boxes: dict[str, list[Box]] = defaultdict(list)
        """By study, in pixels."""
        self._boxed_rows: dict[str, Row] = {}

    @property
    def names(self) -> list[str]:
        return list(self._flags) or sorted(self._spellings.values(), key=str.casefold)

    def has_several_rows(self, rows: Sequence[Row]) -> bool:
        """Whether an image may stand on several of these rows: one for each box, each reader or each label."""
        columns, listed = self._columns, self._columns.roles.get("labels")
        if columns.box or self._reader is not None or columns.roles.get("patient") in columns.images:
            return True
        for_each_label = listed is not None and len({row.cells[listed] for row in rows}) == len(rows) > 1
        return for_each_label and self._one_image(rows) and not self._has_other_flags

    @cached_property
    def _has_other_flags(self) -> bool:
        """Such a column may say whether each row's label is present."""
        return self._value is None and any(map(self._columns.holds_flags, self._columns.free))

    def of(self, study: str, rows: Sequence[Row], split: str) -> Labels | None:
        """None where the table has no labels for the study."""
        if not self.places:
            return None
        is_annotated = (len(rows) > 1 or self._columns.box) and self.has_several_rows(rows)
        labels = self._by_vote(study, rows, split) if is_annotated else self._stated(rows, split)
        if labels is None and self._listed is not None:
            self._collector.gaps["studies whose labels are unknown"] += 1
        return labels

    def image_sizes(self) -> dict[str, Size]:
        """Of the images that the boxes were drawn on. Resized copies keep them in columns, or in a table beside."""
        plain = self._columns.box_has_corners
        names = (*WIDTH_NAMES, *["width"] * plain), (*HEIGHT_NAMES, *["height"] * plain)
        across, down = (self._table.position(*each) for each in names)
        path = self._table.path
        if across is not None and down is not None:
            cells = {study: (row.cells[across], row.cells[down]) for study, row in self._boxed_rows.items()}
        elif (beside := path.with_name(f"{path.stem}_meta.csv")).exists():
            cells = {id: (width, height) for _, (id, width, height) in read_columns(beside, ["image_id"], names)}
        else:
            return {}
        return {study: (x, y) for study, (a, b) in cells.items() if (x := number(a)) and (y := number(b))}

    def _one_image(self, rows: Sequence[Row]) -> bool:
        return len({tuple(row.cells[at] for at in self._columns.images) for row in rows}) == 1

    def _stated(self, rows: Sequence[Row], split: str) -> Labels | None:
        if self._listed is None:
            own = rows[0].cells
            cells = {
                name: own[at] if len(rows) == 1 else self._agreed_flag(rows, at) for name, at in self._flags.items()
            }
            return self._collector.labels(f"line {rows[0].line}", cells, split, self._may_be_unknown)
        listed = listed_labels(agreed(self._table, rows, self._listed) or rows[0].cells[self._listed])
        if listed is None:
            return None
        names = [self._spellings.setdefault(*each) for each in listed]
        if self._value is None:
            return dict.fromkeys(names, PRESENT)
        return self._collector.labels(
            f"line {rows[0].line}", dict.fromkeys(names, rows[0].cells[self._value]), split, names
        )

    def _agreed_flag(self, rows: Sequence[Row], at: int) -> str:
        one_for_each_value = {label_value(row.cells[at]): row for row in rows if row.cells[at]}
        return agreed(self._table, list(one_for_each_value.values()), at) or rows[0].cells[at]

    def _by_vote(self, study: str, rows: Sequence[Row], split: str) -> Labels | None:
        readers = defaultdict(list)
        for row in rows:
            if (labels := self._stated([row], split)) is not None:
                readers["" if self._reader is None else row.cells[self._reader]].append(labels)
                self._keep_box(study, row, [name for name, value in labels.items() if value == PRESENT])
        return majority(list(map(any_of, readers.values()))) if readers else None

    def _keep_box(self, study: str, row: Row, labels: Sequence[str]) -> None:
        cells = [row.cells[at] for at in self._columns.box]
        if not (labels and any(cell and cell not in MISSING for cell in cells)):
            return
        try:
            left, top, across, down = (value for value in map(number, cells) if value is not None)
        except ValueError:
            raise LookupError(f"the box on line {row.line} is not four numbers") from None
        size = (across - left, down - top) if self._columns.box_has_corners else (across, down)
        self.boxes[study] += [Box(label, left, top, *size) for label in labels]
        self._boxed_rows[study] = row


def agreed(table: Table, rows: Sequence[Row], at: int) -> str:
    """A study's value may stand on each of its rows, or on one only."""
    if len(rows) == 1:
        return "" if (cell := rows[0].cells[at]) in MISSING else cell
    values = {cell.casefold(): cell for row in rows if (cell := row.cells[at]) and cell not in MISSING}
    if len(values) > 1 and len(set(map(identifier, values))) > 1:
        raise LookupError(f"lines {lines_of(rows)} are of one study, and differ under {table.header[at]}")
    return next(iter(values.values()), "")


def lines_of(rows: Sequence[Row]) -> str:
    return first_few([str(row.line) for row in rows])
