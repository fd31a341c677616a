"""What every layout is read into."""

import re
import unicodedata
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from thoraxrl.errors import UserError, first_few, suggest

Need = Literal["report", "labels"]

SPLITS = ("train", "validation", "test")
PRESENT, ABSENT, UNCERTAIN, UNKNOWN = 1, 0, -1, -2
# CheXpert's, which MIMIC-CXR and the finding labeller use too.
OBSERVATIONS = (
    "No Finding",
    "Enlarged Cardiomediastinum",
    "Cardiomegaly",
    "Lung Opacity",
    "Lung Lesion",
    "Edema",
    "Consolidation",
    "Pneumonia",
    "Atelectasis",
    "Pneumothorax",
    "Pleural Effusion",
    "Pleural Other",
    "Fracture",
    "Support Devices",
)
CHEXPERT_FINDINGS = tuple(name for name in OBSERVATIONS if name != "No Finding")
SAME_LABEL = {"effusion": "pleuraleffusion", "infiltrate": "infiltration", "oedema": "edema"}
AGE_BANDS = ((40, "under 40"), (60, "40 to 59"), (120, "60 and over"))
SKIP_ADVICE = "`thoraxrl inspect` lists every problem. To go on without these studies, set data.skip_problems=true."


def name_key(name: str) -> str:
    """A column or label name without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name)).casefold()


def find_column(header: Iterable[str], names: Iterable[str]) -> str | None:
    """The column that has the first of these `names`."""
    present = {name_key(name): name for name in header}
    return next((present[key] for key in map(name_key, names) if key in present), None)


def label_key(name: str) -> str:
    """Equal for one finding's names in different data sets."""
    return SAME_LABEL.get(key := name_key(name), key)


class Box(NamedTuple):
    """Where a finding is, in fractions of the image."""

    label: str
    left: float
    top: float
    width: float
    height: float

    def holds(self, x: float, y: float) -> bool:
        return 0 <= x - self.left <= self.width and 0 <= y - self.top <= self.height


class Study(NamedTuple):
    """One examination: its views, and a report, labels or both."""

    id: str
    patient: str
    images: tuple[str, ...]
    split: str = "train"
    report: str | None = None
    labels: Mapping[str, int] | None = None
    """PRESENT, UNCERTAIN or UNKNOWN by name; a label that is left out is absent."""
    view: str = ""
    """The position of the first image, such as PA, where the data says."""
    sex: str = ""
    age: float | None = None
    boxes: tuple[Box, ...] = ()
    views: tuple[str, ...] = ()
    """The position of each image, where the data says."""
    columns: Mapping[str, Any] = {}
    """The other cells of its row, by their columns' names."""
    context: Mapping[str, str] = {}
    """What `data.context` lets the agents read."""

    def row(self) -> dict[str, Any]:
        """What a reward or a metric may ask for."""
        known = {"sex": self.sex, "age": self.age, "view": self.view, "labels": self.labels}
        return {**known, **self.columns, **self.context, "study": self.id, "patient": self.patient}

    def groups(self) -> Iterator[tuple[str, str]]:
        band = "" if self.age is None else next((name for limit, name in AGE_BANDS if self.age < limit), "")
        return ((kind, name) for kind, name in (("sex", self.sex), ("age", band), ("view", self.view)) if name)


def image_paths(studies: Iterable[Study]) -> list[str]:
    return list(dict.fromkeys(path for study in studies for path in study.images))


class Problem(NamedTuple):
    """A row that gave no usable study."""

    message: str
    split: str
    need: Need | None = None
    """Set where the study was kept, and only a task with this need must do without it."""
    skippable: bool = True
    study: Study | None = None
    """As far as the row could be read."""
    position: int = 0
    """How many studies came before it."""


@dataclass(frozen=True)
class Dataset:
    source: Path
    layout: str
    studies: tuple[Study, ...]
    given_splits: frozenset[str]
    """The splits that the files define. The others are taken from the training patients."""
    label_names: tuple[str, ...] = ()
    problems: tuple[Problem, ...] = ()
    gaps: Mapping[str, int] = field(default_factory=dict)
    """What the source is known to lack, or the settings leave out, and how often. These are no problems."""
    notes: tuple[str, ...] = ()
    skip_problems: bool = False
    official: bool = False
    """Whether its splits are published ones."""
    label_question: str | None = None
    """Set where two sets of labels are possible. A task that needs labels must stop and ask it."""
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def max_views(self) -> int:
        return max(len(study.images) for study in self.studies)

    @property
    def context_names(self) -> list[str]:
        return list(self.studies[0].context) if self.studies else []

    def split(self, name: str, needing: Need | None = None) -> tuple[Study, ...]:
        """The studies of one split, or a UserError if it is empty or has problems."""
        return self.derive(("split", name, needing), lambda: self._checked_split(name, needing))

    def find_label(self, name: str) -> str | None:
        """This data set's name for a label, if it has it."""
        same = (label for label in self.label_names if label_key(label) == label_key(name))
        return name if name in self.label_names else next(same, None)

    def without(self, ids: Collection[str]) -> Self:
        return replace(self, studies=tuple(study for study in self.studies if study.id not in ids))

    def derive[Derived](self, key: Hashable, compute: Callable[[], Derived]) -> Derived:
        """Compute once what all the environments on this data set share."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def _checked_split(self, name: str, needing: Need | None) -> tuple[Study, ...]:
        if name not in SPLITS:
            raise UserError(f"There is no split '{name}'. {suggest(name, SPLITS)}")
        problems = [each for each in self.problems if each.split == name and each.need in (None, needing)]
        if leaks := [each.message for each in problems if not each.skippable]:
            raise UserError(first_few(leaks, "\n"))
        if problems and not self.skip_problems:
            raise UserError(first_few([each.message for each in problems], "\n") + f"\n{SKIP_ADVICE}")
        if not (studies := [study for study in self.studies if study.split == name]):
            raise UserError(f"{self.source}: the {name} split is empty.")
        if not (usable := tuple(study for study in studies if not needing or getattr(study, needing) is not None)):
            lack = f"{self.source}: no study of the {name} split has the {needing} that this task needs."
            raise UserError(" ".join([lack, *self.notes]))
        return usable

    def __repr__(self) -> str:
        return f"Dataset({self.source}, {len(self.studies)} studies)"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # Gymnasium and RLlib deep-copy their arguments, and this is large and immutable.

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_derived": {}}  # Memory-mapped pixels must not travel to workers.
