"""Settings for choosing an environment and shaping its reward."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, model_validator

from thoraxrl.settings import Settings


class EnvSettings(Settings):
    id: str | None = Field(
        None, description="An environment to use in place of the task's own: a Gymnasium id or a plug-in's name."
    )
    options: dict[str, Any] = Field({}, description="Further arguments for the environment's constructor.")
    extras: bool = Field(True, description="Let the built-in agents read an observation's keys beside the images.")
    episodes_per_epoch: int = Field(256, ge=1, description="Episodes in an epoch, for an environment with no data set.")
    validation_episodes: int = Field(
        128, ge=1, description="Episodes in validation, for an environment with no data set."
    )


class RewardSettings(Settings):
    weights: dict[str, NonNegativeFloat] = Field(
        {"bleu_4": 5, "meteor": 1, "rouge_l": 5},
        description="Relative weights of the reward terms: these three, `net_benefit`, `findings` or plug-ins. 0 turns "
        "one off.",
    )
    penalty_exponent: float | None = Field(
        2.0,
        ge=0,
        description="The exponent `a` of the penalty factor `(1 - tanh r) ** a + 1`, which multiplies the reward `r`; "
        "`null` removes the factor.",
    )
    options: dict[str, dict[str, Any]] = Field({}, description="Arguments for reward terms, by name.")
    device: str = Field(
        "auto", description="Given to each term that takes a `device`. `auto` is the learner's GPU, if it has one."
    )

    @model_validator(mode="after")
    def _has_terms(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("at least one weight must be above zero")
        for name in self.options.keys() - self.weights.keys():
            raise ValueError(f"there are options for '{name}', which has no weight")
        return self
