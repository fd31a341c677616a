"""Settings for choosing an environment and shaping its reward."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, model_validator

from thoraxrl.settings import Settings


class EnvSettings(Settings):
    id: str | None = Field(None, description="A Gymnasium id, an entry point or `module:Name`. Unset, the task's own.")
    options: dict[str, Any] = Field({}, description="Further arguments for its constructor.")
    episodes_per_epoch: int = Field(256, ge=1, description="For an environment that has no data set.")
    validation_episodes: int = Field(128, ge=1, description="For an environment that has no data set.")


class RewardSettings(Settings):
    weights: dict[str, NonNegativeFloat] = Field(
        {"bleu_4": 5, "meteor": 1, "rouge_l": 5}, description="A ratio between the terms; 0 turns one off."
    )
    penalty_exponent: float | None = Field(
        2.0, ge=0, description="The exponent of the penalty factor; `null` leaves the factor out."
    )
    options: dict[str, dict[str, Any]] = Field({}, description="Arguments for plugged-in terms, by name.")

    @model_validator(mode="after")
    def _has_terms(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("at least one weight must be above zero")
        for name in self.options.keys() - self.weights.keys():
            raise ValueError(f"there are options for '{name}', which has no weight")
        return self
