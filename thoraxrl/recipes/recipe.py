"""A recipe is every setting of one run."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from thoraxrl import plugins
from thoraxrl.agents.settings import BackboneSettings, ImageSettings
from thoraxrl.data.settings import DataSettings
from thoraxrl.envs.settings import EnvSettings
from thoraxrl.recipes.settings import AugmentSettings, CheckpointSettings, HardwareSettings, InheritanceSettings, Stage
from thoraxrl.settings import Settings


class Recipe(Settings):
    STAGES: ClassVar[tuple[str, str]]
    MODEL_STAGES: ClassVar[tuple[str, ...]]
    """Those whose epochs can be chosen as the run's model."""
    SELECTABLE: ClassVar[tuple[str, ...]]
    """The built-in metrics that can pick the best epoch."""
    SEARCH_METRIC: ClassVar[str]
    """What ranks a search's trials by default. No setting may change its meaning."""

    task: str
    seed: int = Field(
        0,
        ge=0,
        lt=2**32,
        description="Seeds the initial weights, the order of the data and all sampling. It does not change the splits.",
    )
    select_by: str
    select_from: Literal["all", "last_stage"] = Field(
        "all", description="Whether the best model may come from any epoch, or only from the last stage that ran."
    )
    metrics: list[str] = Field(
        [],
        description="Plug-in metrics to report beside the built-in ones. `select_by` can name one; higher is better.",
    )
    metric_options: dict[str, dict[str, Any]] = Field({}, description="Arguments for those metrics, by name.")
    labeller: str = Field(
        "rules", description="Extracts findings from report text: the built-in `rules`, or a plug-in's name."
    )
    data: DataSettings = DataSettings()
    env: EnvSettings = EnvSettings()
    images: ImageSettings = ImageSettings()
    augment: AugmentSettings = AugmentSettings()
    backbone: BackboneSettings = BackboneSettings()
    init_from: InheritanceSettings = InheritanceSettings()
    hardware: HardwareSettings = HardwareSettings()
    checkpoints: CheckpointSettings = CheckpointSettings()

    @property
    def metric_names(self) -> list[str]:
        return list(dict.fromkeys([*self.metrics, *[self.select_by] * (self.select_by not in self.SELECTABLE)]))

    @model_validator(mode="after")
    def _knows_its_metrics(self) -> Self:
        known = [*self.SELECTABLE, *self.metrics]
        if not (self.select_by in known or ":" in self.select_by or self.select_by in plugins.installed("metrics")):
            raise ValueError(f"select_by is '{self.select_by}', and must be one of {', '.join(known)}, or module:name")
        for name in self.metric_options.keys() - self.metric_names:
            raise ValueError(f"there are metric_options for '{name}', which is not among the metrics")
        return self

    def stage(self, name: str) -> Stage:
        return getattr(self, name)

    @property
    def parents(self) -> list[str]:
        """The runs that it takes weights from."""
        return [self.init_from.run] if self.init_from.run else []

    def is_finished(self, history: Sequence[dict[str, Any]]) -> bool:
        stages = [entry["stage"] for entry in history]
        return all(
            stages.count(name) >= self.stage(name).epochs or self.has_stalled(name, history) for name in self.STAGES
        )

    @property
    def last_stage(self) -> str:
        return [name for name in self.STAGES if self.stage(name).epochs][-1]

    def best_epoch(self, history: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
        """The entry of the epoch whose model is kept so far. Of two equal scores, the later wins."""
        entries = [entry for entry in history if entry["stage"] in self.MODEL_STAGES]
        if self.select_from == "last_stage":
            entries = [entry for entry in entries if entry["stage"] == entries[-1]["stage"]]
        return max(reversed(entries), key=lambda entry: entry["validation"][self.select_by], default=None)

    def has_stalled(self, stage: str, history: Sequence[dict[str, Any]]) -> bool:
        """Whether the stage's last `patience` epochs have all failed to beat those before them."""
        scores = [entry["validation"][self.select_by] for entry in history if entry["stage"] == stage]
        patience = self.stage(stage).patience
        return patience is not None and len(scores) > patience and max(scores[-patience:]) <= max(scores[:-patience])

    @property
    def agent(self) -> str:
        """The name under which a preset may hold other settings for it."""
        return ""

    @staticmethod
    def settings_for_agent(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """What `--agent` changes in these `values`."""
        raise NotImplementedError

    @property
    def second_stage_cost(self) -> float:
        """Roughly how many times longer a study takes in it than in the first. It serves for the time left."""
        raise NotImplementedError

    def second_stage_only(self) -> set[str]:
        """The groups of settings that cannot change the outcome of the first stage."""
        return {self.STAGES[1]}
