"""The checks and choices that every layout applies to each of its studies."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from thoraxrl.data.cells import FRONTAL, LATERAL, label_value
from thoraxrl.data.dicom import NO_IMAGES, is_other_object
from thoraxrl.data.finder import ImageFinder, image_root
from thoraxrl.data.limits import MAX_CHARACTERS, MAX_VIEWS, MAX_WORDS, is_too_long
from thoraxrl.data.sections import split_sections
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import UNKNOWN, Dataset, Need, Problem, Study
from thoraxrl.errors import UserError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff")


class StudyCollector:
    """Turns each row into a study, a problem or a counted gap; no row is dropped."""

    def __init__(self, source: Path, settings: DataSettings, root: Path | None = None) -> None:
        self.source = source
        """The file that problems are reported in."""
        self.notes: list[str] = []
        self.gaps: Counter[str] = Counter()
        self.root = Path(settings.images) if settings.images else root or image_root(source.parent)
        if not self.root.is_dir():
            raise UserError(f"data.images: {self.root} is not a folder.")
        self._settings, self.finder = settings, ImageFinder(self.root, None if settings.images else source.parent)
        self._studies: dict[str, Study] = {}
        self._problems: list[Problem] = []

    def add(self, place: str, study: Study, views: Sequence[str] = (), known_gaps: bool = False) -> None:
        """`study.images` are names to look for, `views` their positions, and an empty report is ""."""
        if study.id in self._studies:
            # Reported under training if either is there, where a copy of a test study would be a leak.
            split = min(self._studies[study.id].split, study.split, key="train".__ne__)
            return self.reject(place, f"study '{study.id}' is listed twice", split, study=study)
        if not (chosen := self._chosen_views(study.images, views)):
            self.gaps[f"studies with no {self._settings.views} view"] += 1
            return None
        if len(chosen) > MAX_VIEWS:
            return self.reject(place, f"the study has more than {MAX_VIEWS} views", study.split, study=study)
        try:
            images = tuple([self.finder.find(name) for _, name in chosen])
        except LookupError as error:
            return self.reject(place, str(error), study.split, study=study)
        if others := [path for path in images if not path.endswith(PICTURE_SUFFIXES) and is_other_object(path)]:
            self.gaps[NO_IMAGES] += len(others)
            chosen = [(view, path) for (view, _), path in zip(chosen, images, strict=True) if path not in others]
            if not (images := tuple(path for _, path in chosen)):
                return None
        report = study.report and self._checked_report(place, study.report, study.split)
        if report == "" and known_gaps:
            self.gaps[f"reports with no {self._settings.sections.replace('both', 'text')}"] += 1
            if study.labels is None:
                return None
        elif report == "":
            self.reject(place, "the report is empty", study.split, "report")
        stated = tuple([view for view, _ in chosen]) if views else ()
        self._studies[study.id] = study._replace(images=images, report=report or None, view=chosen[0][0], views=stated)
        return None

    def reject(self, place: str, cause: str, split: str, need: Need | None = None, study: Study | None = None) -> None:
        where = f"{self.source}, {place}" if place else self.source
        message = f"{where}: {cause}{'.' * (cause[-1] not in '.?')}"
        self._problems.append(Problem(message, split, need, study=study, position=len(self._studies)))

    def report(self, findings: str, impression: str) -> str:
        sections = {"findings": [findings], "impression": [impression], "both": [findings, impression]}
        parts = dict.fromkeys(text for part in sections[self._settings.sections] if (text := part.strip()))
        return " ".join(part + "." * (len(parts) > 1 and part[-1] not in ".?!") for part in parts)

    def from_whole_report(self, report: str) -> str:
        """The chosen sections, or the one that it has. Never the indication."""
        if len(report) > MAX_CHARACTERS or (sections := split_sections(report)).findings is report:
            return report
        return self.report(*sections) or sections.findings or sections.impression

    def labels(
        self, place: str, cells: Mapping[str, str], split: str, unknown: Container[str] = ()
    ) -> dict[str, int] | None:
        """From a cell for each label. None, and a problem, if one of them holds something else.

        N/A is as blank as a blank cell, except under the labels where it means `unknown`.
        """
        labels: dict[str, Any] = {
            name: value
            for name, cell in cells.items()
            if (value := label_value(cell)) != 0 and (value != UNKNOWN or name in unknown)
        }
        for name, value in labels.items():
            if value is None:
                self.reject(place, f"'{cells[name]}' under {name} is not 1, 0 or -1", split, "labels")
                return None
        return labels

    def dataset(self, layout: str, given_splits: Collection[str], label_names: Sequence[str] = ()) -> Dataset:
        studies, problems = tuple(self._studies.values()), tuple(self._problems)
        return Dataset(
            self.source,
            layout,
            studies,
            frozenset(given_splits),
            tuple(label_names),
            problems,
            self.gaps,
            tuple(self.notes),
        )

    def _chosen_views(self, images: Sequence[str], views: Sequence[str]) -> list[tuple[str, str]]:
        """Frontal views first."""
        wanted = self._settings.views
        pairs = sorted(zip(views or [""] * len(images), images, strict=True), key=lambda pair: pair[0] not in FRONTAL)
        if wanted in ("all", "first"):
            return pairs[:1] if wanted == "first" else pairs
        if not views:
            raise UserError(
                f"{self.source} does not say which views are {wanted}. data.views=first keeps each study's first."
            )
        return [pair for pair in pairs if pair[0] in (FRONTAL if wanted == "frontal" else LATERAL)]

    def _checked_report(self, place: str, report: str, split: str) -> str | None:
        if is_too_long(report):
            self.reject(place, f"the report has more than {MAX_WORDS:,} words", split, "report")
            return None
        return report if any(map(str.isalnum, report)) else ""
