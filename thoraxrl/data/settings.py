"""Settings for reading studies and their text."""

from typing import Any, Literal

from pydantic import Field

from thoraxrl.settings import Settings

Protocol = Literal["default", "published"]


class DataSettings(Settings):
    path: str | None = Field(None, description="The data set's folder or table.")
    reader: str | None = Field(None, description="Ours, an entry point or `module:Name`. Unset, it is recognised.")
    options: dict[str, Any] = Field({}, description="Arguments for the reader.")
    validation_fraction: float = Field(
        0.15, gt=0, lt=1, description="Share of the training patients held out, where the data names none."
    )
    test_fraction: float = Field(
        0.2, ge=0, lt=1, description="Share of the patients held out, where the data names no test split."
    )
    split_seed: int = Field(0, ge=0, description="Picks the held-out patients. The run's seed does not.")
    limit: int | None = Field(None, ge=1, description="Use at most this many studies of each split.")


class TextSettings(Settings):
    protocol: Protocol = Field("default", description="How reports are cleaned and references are made.")
    min_count: int = Field(3, ge=1, description="Words seen less often in training become `<unk>`.")
    max_tokens: int = Field(60, ge=2, le=1024, description="Longest report, with its end token.")
