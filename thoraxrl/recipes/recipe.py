"""A recipe is every setting of one run."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from thoraxrl.agents.settings import BackboneSettings, ImageSettings
from thoraxrl.data.settings import DataSettings
from thoraxrl.envs.settings import EnvSettings
from thoraxrl.recipes.settings import AugmentSettings, CheckpointSettings, HardwareSettings, InheritanceSettings, Stage
from thoraxrl.settings import Settings


class Recipe(Settings):
    STAGES: ClassVar[tuple[str, str]]
    MODEL_STAGES: ClassVar[tuple[str, ...]]
    """Those whose epochs can be chosen as the run's model."""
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

    def stage(self, name: str) -> Stage:
        return getattr(self, name)

    @property
    def parents(self) -> list[str]:
        """The runs that it takes weights from."""
        return [self.init_from.run] if self.init_from.run else []

    @property
    def total_epochs(self) -> int:
        return sum(self.stage(name).epochs for name in self.STAGES)

    @property
    def last_stage(self) -> str:
        return [name for name in self.STAGES if self.stage(name).epochs][-1]

    def best_epoch(self, history: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
        """The entry of the epoch whose model is kept so far. Of two equal scores, the later wins."""
        entries = [entry for entry in history if entry["stage"] in self.MODEL_STAGES]
        if self.select_from == "last_stage":
            entries = [entry for entry in entries if entry["stage"] == entries[-1]["stage"]]
        return max(reversed(entries), key=lambda entry: entry["validation"][self.select_by], default=None)

    def settings_for_agent(self, name: str) -> dict[str, Any]:
        """What `--agent` changes."""
        raise NotImplementedError

    def second_stage_only(self) -> set[str]:
        """The groups of settings that cannot change the outcome of the first stage."""
        return {self.STAGES[1]}
