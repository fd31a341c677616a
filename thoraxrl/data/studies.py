"""What every layout is read into."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from thoraxrl.data.tables import name_key
from thoraxrl.errors import UserError, first_few, suggest

Derived = TypeVar("Derived")

SPLITS = ("train", "validation", "test")
PRESENT, ABSENT, UNCERTAIN = 1, 0, -1


@dataclass(frozen=True, slots=True)
class Study:
    """One examination: its views, and a report, labels or both."""

    id: str
    patient: str
    images: tuple[str, ...]
    split: str = "train"
    report: str | None = None
    labels: Mapping[str, int] | None = None
    """PRESENT or UNCERTAIN by name; a label that is left out is absent."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A row that gave no usable study."""

    message: str
    split: str


@dataclass(frozen=True)
class Dataset:
    source: Path
    layout: str
    studies: tuple[Study, ...]
    given_splits: frozenset[str]
    """The splits that the files define. The others are taken from the training patients."""
    label_names: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def max_views(self) -> int:
        return max(len(study.images) for study in self.studies)

    def split(self, name: str, needing: Literal["report", "labels"] | None = None) -> tuple[Study, ...]:
        """The studies of one split, or a UserError if it is empty or any of them is unusable."""
        return self.derive(("split", name, needing), lambda: self._checked_split(name, needing))

    def find_label(self, name: str) -> str | None:
        """This data set's spelling of a label, if it has it."""
        return next((label for label in self.label_names if name_key(label) == name_key(name)), None)

    def derive(self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Compute once what all the environments on this data set share."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def _checked_split(self, name: str, needing: str | None) -> tuple[Study, ...]:
        if name not in SPLITS:
            raise UserError(f"There is no split '{name}'. {suggest(name, SPLITS)}")
        if problems := [problem.message for problem in self.problems if problem.split == name]:
            raise UserError(first_few(problems, "\n"))
        studies = tuple(study for study in self.studies if study.split == name)
        if not studies:
            raise UserError(f"{self.source}: the {name} split is empty.")
        lacking = [study.id for study in studies if needing and getattr(study, needing) in (None, "")]
        if len(lacking) == len(studies):
            raise UserError(f"{self.source}: no study of the {name} split has the {needing} this task needs.")
        if lacking:
            raise UserError(f"{self.source}: these {name} studies have no {needing}: {first_few(lacking)}.")
        return studies

    def __repr__(self) -> str:
        return f"Dataset({self.source}, {len(self.studies)} studies)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Gymnasium and RLlib deep-copy their arguments, and this is large and immutable.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_derived": {}}  # Memory-mapped pixels must not travel to workers.
