"""Settings for reading studies and their text."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.settings import Settings
from thoraxrl.stores.places import is_uri

USUAL_TOKENS, MOST_TOKENS = 60, 1024
FIVE_LABELS = ("Atelectasis", "Cardiomegaly", "Consolidation", "Edema", "Pleural Effusion")

Protocol = Literal["default", "published"]
ViewChoice = Literal["all", "frontal", "lateral", "first"]
Role = Literal[
    "image",
    "accession",
    "study",
    "patient",
    "report",
    "findings",
    "impression",
    "labels",
    "split",
    "view",
    "sex",
    "age",
    "reader",
    "indication",
    "earlier_report",
    "date",
]


class DataSettings(Settings):
    path: str | None = Field(None, description="The data set's folder or table, or its URI.")
    reader: str | None = Field(
        None, description="The data's layout, or a plug-in reader's name. If unset, it is detected."
    )
    options: dict[str, Any] = Field({}, description="Arguments for the reader.")
    images: str | None = Field(None, description="The folder of the images, if they are not under the table's folder.")
    columns: dict[Role, str] = Field(
        {}, description="Names your table's columns where they are not recognised, as in `data.columns.patient=MRN`."
    )
    labels: list[str] | Literal["five"] | None = Field(
        None, description="A list of the labels to use, or `five` for CheXpert's usual five. If unset, all."
    )
    sections: Literal["findings", "impression", "both"] = Field(
        "findings", description="Which sections of each report to learn and score."
    )
    context: list[Literal["indication", "earlier_report"]] = Field(
        [], description="What the agents may read beside the images: `indication`, `earlier_report` or both."
    )
    views: ViewChoice = Field("all", description="Which of a study's images to use. Frontal views are ordered first.")
    skip_problems: bool = Field(
        False, description="Leave out studies with problems, such as a missing image, instead of stopping."
    )
    validation_fraction: float = Field(
        0.15,
        gt=0,
        lt=1,
        description="Fraction of the training patients held out for validation, if the data has no such split.",
    )
    test_fraction: float = Field(
        0.2, ge=0, lt=1, description="Fraction of the patients held out for testing, if the data has no such split."
    )
    folds: int = Field(5, ge=2, description="With `data.fold`, the number of folds.")
    fold: int | None = Field(
        None,
        ge=0,
        description="For cross-validation: divide the training and validation patients into `data.folds`, and "
        "validate on this one, counted from 0. The test split stays as it is.",
    )
    split_seed: int = Field(0, ge=0, description="Seeds the choice of held-out patients, independently of `seed`.")
    limit: int | None = Field(None, ge=1, description="Use at most this many studies of each split.")
    train_fraction: float = Field(1.0, gt=0, le=1, description="Train on this fraction of the training patients.")
    part: tuple[float, float] = Field(
        (0, 1),
        description="For continual learning: sort each split's patients by age, and keep this range. `[0, 0.5]` is "
        "the younger half.",
    )
    replay_fraction: float = Field(
        0.0,
        ge=0,
        le=1,
        description="For continual learning: also train on this fraction of the patients before `data.part`.",
    )
    unseen: list[str] = Field(
        [], description="Labels held back for `few-shot`. Patients who have one stay out of training."
    )

    @property
    def is_in_a_store(self) -> bool:
        return is_uri(self.path) or is_uri(self.images)

    @property
    def label_names(self) -> Sequence[str]:
        return FIVE_LABELS if self.labels == "five" else self.labels or ()

    @model_validator(mode="after")
    def _is_a_part(self) -> Self:
        if not 0 <= self.part[0] < self.part[1] <= 1:
            raise ValueError("part is [from, to], rising, between 0 and 1")
        if self.fold is not None and self.fold >= self.folds:
            raise ValueError(f"there are {self.folds} folds, so fold runs from 0 to {self.folds - 1}")
        return self


class TextSettings(Settings):
    protocol: Protocol = Field(
        "default", description="How report text is cleaned. `published` matches the papers' preprocessing."
    )
    min_count: int = Field(
        3, ge=1, description="A word becomes `<unk>` unless the reports of this many training patients hold it."
    )
    count_by: Literal["patient", "occurrence"] = Field(
        "patient",
        description="What `text.min_count` counts. With `occurrence`, as in R2Gen, one patient's name can enter the "
        "vocabulary.",
    )
    max_tokens: int | None = Field(
        None,
        ge=2,
        le=MOST_TOKENS,
        description="The longest report, counting its end token. If unset, 60 or the longest training report, "
        "whichever is more; under the published protocol, 60.",
    )

    @property
    def token_limit(self) -> int:
        return self.max_tokens or USUAL_TOKENS
