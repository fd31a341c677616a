"""The settings of a run that trains a report writer."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.agents.settings import DecodingSettings, WriterSettings
from thoraxrl.data.settings import TextSettings
from thoraxrl.envs.settings import RewardSettings
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import CrossEntropyStage, PolicyGradientStage

# What each sampled report adds to the time of a cross-entropy update, as measured on a CPU.
REPORT_COST, REPORT_COST_BESIDE_A_BACKBONE = 0.8, 0.15


class ReportRecipe(Recipe):
    STAGES = MODEL_STAGES = ("cross_entropy", "policy_gradient")
    SELECTABLE = ("reward", "text_score", "bleu_4", "meteor", "rouge_l", "cider", "finding_f1", "key_finding_f1")
    SEARCH_METRIC = "text_score"

    task: Literal["report"] = "report"
    select_by: str = Field(
        "reward", description=f"The validation metric that picks the best model: {', '.join(SELECTABLE)} or a plug-in."
    )
    guide: str | None = Field(
        None, description="The run folder of a classifier whose frozen backbone and outputs the writer builds on."
    )
    text: TextSettings = TextSettings()
    writer: WriterSettings = WriterSettings()
    decoding: DecodingSettings = DecodingSettings()
    reward: RewardSettings = RewardSettings()
    cross_entropy: CrossEntropyStage = CrossEntropyStage()
    policy_gradient: PolicyGradientStage = PolicyGradientStage()

    @property
    def parents(self) -> list[str]:
        return [*super().parents, *filter(None, [self.guide])]

    @property
    def agent(self) -> str:
        return self.writer.name

    @staticmethod
    def settings_for_agent(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
        return {"writer.name": name}

    @property
    def second_stage_cost(self) -> float:
        stage = self.policy_gradient
        reports = stage.samples * stage.num_iterations + stage.flips * self.writer.calls_findings
        return 1 + reports * (REPORT_COST if self.backbone.frozen else REPORT_COST_BESIDE_A_BACKBONE)

    def second_stage_only(self) -> set[str]:
        return super().second_stage_only() | (set() if self.select_by == "reward" else {"reward"})

    @model_validator(mode="after")
    def _is_trainable(self) -> Self:
        if self.augment.flip:
            raise ValueError("augment.flip would swap the left and right that reports name")
        if not (self.cross_entropy.epochs or self.policy_gradient.epochs):
            raise ValueError("cross_entropy.epochs and policy_gradient.epochs cannot both be 0")
        return self
