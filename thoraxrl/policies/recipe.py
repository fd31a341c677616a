"""A recipe is every setting of one run."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.agents.settings import (
    BackboneSettings,
    ClassifierSettings,
    DecodingSettings,
    ImageSettings,
    WriterSettings,
)
from thoraxrl.data.settings import DataSettings, TextSettings
from thoraxrl.envs.settings import EnvSettings, RewardSettings
from thoraxrl.errors import UserError, suggest
from thoraxrl.policies.settings import (
    AugmentSettings,
    CheckpointSettings,
    CrossEntropyStage,
    HardwareSettings,
    InheritanceSettings,
    PolicyGradientStage,
    Stage,
    TemporalDifferenceStage,
)
from thoraxrl.settings import Settings

ReportMetric = Literal["reward", "text_score", "bleu_4", "meteor", "rouge_l", "cider", "finding_f1", "key_finding_f1"]
ClassifierMetric = Literal["mean_auc", "q_mean_auc", "reward"]


class Recipe(Settings):
    STAGES: ClassVar[tuple[str, str]]

    task: str
    seed: int = Field(0, ge=0, lt=2**32, description="Decides the first weights, the order and all sampling.")
    select_by: str
    select_from: Literal["all", "last_stage"] = Field(
        "all", description="The epochs from which the best model is picked."
    )
    labeller: str = Field("rules", description="Reads findings out of reports: ours, an entry point or `module:Name`.")
    data: DataSettings = DataSettings()
    env: EnvSettings = EnvSettings()
    images: ImageSettings = ImageSettings()
    augment: AugmentSettings = AugmentSettings()
    backbone: BackboneSettings = BackboneSettings()
    init_from: InheritanceSettings = InheritanceSettings()
    hardware: HardwareSettings = HardwareSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()

    def stage(self, name: str) -> Stage:
        return getattr(self, name)

    @property
    def parents(self) -> list[str]:
        """The runs that it takes weights from."""
        return [run for run in (self.init_from.run, getattr(self, "guide", None)) if run]

    @property
    def total_epochs(self) -> int:
        return sum(self.stage(name).epochs for name in self.STAGES)

    def second_stage_only(self) -> set[str]:
        """The groups of settings that cannot change the outcome of the first stage."""
        return {self.STAGES[1]}


class ReportRecipe(Recipe):
    STAGES = ("cross_entropy", "policy_gradient")

    task: Literal["report"] = "report"
    select_by: ReportMetric = Field("reward", description="The validation metric that picks the best model.")
    guide: str | None = Field(None, description="A classifier's run, to lend the writer its backbone and its evidence.")
    text: TextSettings = TextSettings()
    writer: WriterSettings = WriterSettings()
    decoding: DecodingSettings = DecodingSettings()
    reward: RewardSettings = RewardSettings()
    cross_entropy: CrossEntropyStage = CrossEntropyStage()
    policy_gradient: PolicyGradientStage = PolicyGradientStage()

    def second_stage_only(self) -> set[str]:
        return super().second_stage_only() | (set() if self.select_by == "reward" else {"reward"})

    @model_validator(mode="after")
    def _is_trainable(self) -> Self:
        if self.augment.flip:
            raise ValueError("augment.flip would swap the left and right that reports name")
        if not (self.cross_entropy.epochs or self.policy_gradient.epochs):
            raise ValueError("cross_entropy.epochs and policy_gradient.epochs cannot both be 0")
        return self


class ClassifyRecipe(Recipe):
    STAGES = ("priors", "td")

    task: Literal["classify"] = "classify"
    select_by: ClassifierMetric = Field("mean_auc", description="The validation metric that picks the best model.")
    uncertain: Literal["ignore", "positive", "negative"] = Field(
        "ignore", description="What an uncertain label counts as. An ignored one gives no reward and no loss."
    )
    episode_length: int = Field(4, ge=1, description="Studies in an episode.")
    classifier: ClassifierSettings = ClassifierSettings()
    priors: Stage = Stage()
    td: TemporalDifferenceStage = TemporalDifferenceStage()

    @model_validator(mode="after")
    def _is_trainable(self) -> Self:
        if not self.td.epochs:
            raise ValueError("td.epochs must be at least 1: only that stage trains the diagnostic agent")
        if self.priors.epochs and not self.classifier.priors:
            raise ValueError("with no classifier.priors there is nothing for their stage: set priors.epochs=0")
        if not self.td.supervised_weight and self.select_by == "mean_auc":
            raise ValueError("with td.supervised_weight=0 only the Q head learns: set select_by=q_mean_auc")
        return self


RECIPES: dict[str, type[Recipe]] = {"report": ReportRecipe, "classify": ClassifyRecipe}


def recipe_type(task: Any) -> type[Recipe]:
    if not isinstance(task, str) or task not in RECIPES:
        raise UserError(f"There is no task '{task}'. {suggest(str(task), RECIPES)}")
    return RECIPES[task]
