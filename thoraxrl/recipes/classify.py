"""The settings of a run that trains a classifier."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.agents.settings import ClassifierSettings
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import Stage, TemporalDifferenceStage


class ClassifyRecipe(Recipe):
    STAGES, MODEL_STAGES = ("priors", "td"), ("td",)
    SELECTABLE = ("mean_auc", "q_mean_auc", "reward")
    SEARCH_METRIC = "mean_auc"

    task: Literal["classify"] = "classify"
    select_by: str = Field(
        "mean_auc",
        description=f"The validation metric that picks the best model: {', '.join(SELECTABLE)} or a plug-in.",
    )
    uncertain: Literal["ignore", "positive", "negative"] = Field(
        "ignore", description="What an uncertain label counts as. An ignored one gives no reward and no loss."
    )
    episode_length: int = Field(4, ge=1, description="Studies in an episode. Each step labels one study.")
    classifier: ClassifierSettings = ClassifierSettings()
    priors: Stage = Stage()
    td: TemporalDifferenceStage = TemporalDifferenceStage()

    @staticmethod
    def settings_for_agent(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"classifier.priors": list(dict.fromkeys([*values["classifier"]["priors"], name]))}

    @property
    def second_stage_cost(self) -> float:
        return 1 + self.td.replay_ratio

    @model_validator(mode="after")
    def _is_trainable(self) -> Self:
        if not self.td.epochs:
            raise ValueError("td.epochs must be at least 1: only that stage trains the diagnostic agent")
        if self.priors.epochs and not self.classifier.priors:
            raise ValueError("with no classifier.priors there is nothing for their stage: set priors.epochs=0")
        return self
