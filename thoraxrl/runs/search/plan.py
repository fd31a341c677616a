"""What every trial of a search is told."""

from dataclasses import dataclass
from typing import Any

from thoraxrl.policies.recipe import Recipe
from thoraxrl.policies.settings import HardwareSettings
from thoraxrl.runs.config import layered
from thoraxrl.runs.search.folder import SearchFolder
from thoraxrl.runs.search.space import VARIANT, Point, Search, Variant


@dataclass(frozen=True)
class Plan:
    search: Search
    base: Recipe
    folder: SearchFolder
    given_hardware: HardwareSettings
    """As the user set it. That of `base` has this cluster's shares filled in."""
    at_once: int = 1

    def stored(self, recipe: Recipe) -> Recipe:
        return recipe.model_copy(update={"hardware": self.given_hardware})

    def variant(self, point: Point) -> Variant:
        return self.search.variants.get(point.get(VARIANT, ""), Variant())

    def recipes(self, point: Point, seed: int, name: str = "") -> list[Recipe]:
        """The runs of the trial `name`, in order. Each starts from the one before, and the last is the trial's own."""
        variant, values = self.variant(point), {key: value for key, value in point.items() if key != VARIANT}
        recipes = []
        for number, changes in enumerate((*variant.before, variant.set)):
            chain = {"init_from.run": str(self.folder.trial(name).earlier(number).path)} if number else {}
            recipes.append(layered(self.base.task, self.base.model_dump(), values, changes, {"seed": seed, **chain}))
        return recipes

    @property
    def shares_first_stage(self) -> bool:
        return any(map(self._second_stage_only, self.search.varied_keys))

    @property
    def unranked_epochs(self) -> int:
        """The first epochs, in which trials are all alike or have no model yet, so no scheduler may act."""
        alike = all(map(self._second_stage_only, self.search.varied_keys))
        return self.base.stage(self.base.STAGES[0]).epochs if alike or self.base.task == "classify" else 0

    def best_score(self, history: list[dict[str, Any]]) -> float | None:
        """The score of the model that a trial with this history keeps."""
        scores = (entry["validation"][self.search.ranked_by] for entry in history if entry["stage"] != "priors")
        return max(scores, default=None)

    def _second_stage_only(self, key: str) -> bool:
        return key.partition(".")[0] in self.base.second_stage_only()
