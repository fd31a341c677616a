"""R2Gen's annotation.json: a list of studies for each split."""

import json
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, field_validator

from thoraxrl.data.cells import SPLIT_NAMES, identifier
from thoraxrl.data.layouts.collector import StudyCollector
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import PRESENT, Dataset, Study
from thoraxrl.errors import UserError, suggest
from thoraxrl.files import read_text


class Entry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True, extra="allow")

    id: str = Field(min_length=1)
    image_path: list[str] = Field(min_length=1)
    report: str | None = None
    patient: str | None = Field(None, validation_alias=AliasChoices("subject_id", "patient_id", "patient"))
    findings: list[str] | None = Field(None, validation_alias="finding_labels")

    @field_validator("image_path", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value


class R2GenReader(Reader):
    TABLE_NAMES = ("annotation.json",)
    OFFICIAL = True

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return super().recognises(path) or (path.is_file() and path.suffix.lower() == ".json")

    def read(self, path: Path) -> Dataset:
        table = self.table(path)
        collector = StudyCollector(table, self.settings)
        splits, label_names, studies = set(), set[str](), []
        for name, entries in _load(table).items():
            if (split := SPLIT_NAMES.get(name.strip().lower())) is None:
                raise UserError(f"{table}: '{name}' is not a split. {suggest(name, SPLIT_NAMES)}")
            splits.add(split)
            for number, values in enumerate(entries, start=1):
                place = f"{name} entry {number}"
                try:
                    entry = Entry.model_validate(values)
                except ValidationError as error:
                    mistake = error.errors()[0]
                    collector.reject(place, ": ".join([*map(str, mistake["loc"]), mistake["msg"]]), split)
                    continue
                label_names.update(entry.findings or ())
                labels = None if entry.findings is None else dict.fromkeys(entry.findings, PRESENT)
                patient = identifier(entry.patient) if entry.patient else entry.id
                study = Study(entry.id, patient, tuple(entry.image_path), split, entry.report, labels)
                studies.append((place, study._replace(columns=entry.model_extra or {})))
        # Where other entries have a report or labels, one without is a slip.
        has_reports = any(study.report is not None for _, study in studies)
        for place, study in studies:
            if label_names and study.labels is None:
                collector.reject(place, "it has no finding_labels", study.split, "labels")
            collector.add(
                place, study._replace(report=collector.from_whole_report(study.report or "")) if has_reports else study
            )
        return collector.dataset("r2gen", splits, sorted(label_names))


def _load(table: Path) -> dict[str, list[Any]]:
    try:
        content = json.loads(read_text(table))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{table} is not valid JSON: {error}.") from None
    if not isinstance(content, dict) or not all(isinstance(entries, list) for entries in content.values()):
        raise UserError(f'{table} must hold a list of studies for each split: {{"train": [...], ...}}.')
    return content
