"""Settings for reading studies and their text."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.settings import Settings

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
]


class DataSettings(Settings):
    path: str | None = Field(None, description="The data set's folder or table.")
    reader: str | None = Field(None, description="Ours, an entry point or `module:Name`. Unset, it is recognised.")
    options: dict[str, Any] = Field({}, description="Arguments for the reader.")
    images: str | None = Field(None, description="The folder of the images, if it is not that of the table.")
    columns: dict[Role, str] = Field({}, description="For a table of your own: the name of the column for each role.")
    labels: list[str] | Literal["five"] | None = Field(
        None, description="The labels to use; `five` is CheXpert's five. Unset, all."
    )
    sections: Literal["findings", "impression", "both"] = Field(
        "findings", description="The report, where the data has both sections."
    )
    views: ViewChoice = Field("all", description="The views to use. Frontal ones come first.")
    skip_problems: bool = Field(False, description="Go on without the studies that have problems.")
    validation_fraction: float = Field(
        0.15, gt=0, lt=1, description="Share of the training patients held out, where the data names none."
    )
    test_fraction: float = Field(
        0.2, ge=0, lt=1, description="Share of the patients held out, where the data names no test split."
    )
    split_seed: int = Field(0, ge=0, description="Picks the held-out patients. The run's seed does not.")
    limit: int | None = Field(None, ge=1, description="Use at most this many studies of each split.")
    train_fraction: float = Field(1.0, gt=0, le=1, description="Train on this share of the training patients.")
    part: tuple[float, float] = Field(
        (0, 1), description="In every split, only the patients between these shares, youngest first."
    )
    replay_fraction: float = Field(0.0, ge=0, le=1, description="Also train on this share of those before `part`.")
    unseen: list[str] = Field([], description="Labels not to learn. Patients who have one stay out of training.")

    @property
    def label_names(self) -> Sequence[str]:
        return FIVE_LABELS if self.labels == "five" else self.labels or ()

    @model_validator(mode="after")
    def _is_a_part(self) -> Self:
        if not 0 <= self.part[0] < self.part[1] <= 1:
            raise ValueError("part is [from, to], rising, between 0 and 1")
        return self


class TextSettings(Settings):
    protocol: Protocol = Field("default", description="How reports are cleaned and references are made.")
    min_count: int = Field(3, ge=1, description="Words in the reports of fewer training patients become `<unk>`.")
    count_by: Literal["patient", "occurrence"] = Field(
        "patient", description="By `occurrence`, as R2Gen counts, one patient's name can enter the model."
    )
    max_tokens: int | None = Field(
        None,
        ge=2,
        le=MOST_TOKENS,
        description="Longest report, with its end token. Unset, 60 or the longest training report, whichever is more; "
        "under the published protocol, 60.",
    )

    @property
    def token_limit(self) -> int:
        return self.max_tokens or USUAL_TOKENS
