"""The checks that every layout makes on each of its rows."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from thoraxrl.data.images import ImageFinder
from thoraxrl.data.studies import Dataset, Problem, Study


class StudyCollector:
    """Turns each row into a study or a problem; no row is dropped."""

    def __init__(self, table: Path) -> None:
        self._table = table
        self._finder = ImageFinder(table.parent)
        self._studies: dict[str, Study] = {}
        self._problems: list[Problem] = []

    def add(
        self,
        place: str,
        *,
        id: str,
        patient: str,
        images: Sequence[str],
        split: str,
        report: str | None = None,
        labels: Mapping[str, int] | None = None,
    ) -> None:
        if id in self._studies:
            # Reported under training if either is there, where a copy of a test study would be a leak.
            first = self._studies[id].split
            return self.reject(place, f"study '{id}' is listed twice", min(first, split, key="train".__ne__))
        try:
            paths = tuple(self._finder.find(name) for name in images)
        except LookupError as error:
            return self.reject(place, str(error), split)
        self._studies[id] = Study(id, patient, paths, split, report, labels)
        return None

    def reject(self, place: str, cause: str, split: str) -> None:
        self._problems.append(Problem(f"{self._table}, {place}: {cause}{'.' * (cause[-1] not in '.?')}", split))

    def dataset(self, layout: str, given_splits: Collection[str], label_names: Sequence[str]) -> Dataset:
        return Dataset(
            source=self._table,
            layout=layout,
            studies=tuple(self._studies.values()),
            given_splits=frozenset(given_splits),
            label_names=tuple(label_names),
            problems=tuple(self._problems),
        )
