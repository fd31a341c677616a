"""What every trial of a search is told."""

from dataclasses import dataclass
from typing import Any

from thoraxrl.envs.making import Registrations
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.config import layered
from thoraxrl.search.space import VARIANT, Point, Search, Variant
from thoraxrl.storage.search_folder import SearchFolder


@dataclass(frozen=True)
class Plan:
    search: Search
    base: Recipe
    """What every trial starts from."""
    folder: SearchFolder
    given_hardware: HardwareSettings
    """As the user set it. That of `base` has this cluster's shares filled in."""
    at_once: int = 1
    registrations: Registrations | None = None

    def stored(self, recipe: Recipe) -> Recipe:
        return recipe.model_copy(update={"hardware": self.given_hardware})

    def variant(self, point: Point) -> Variant:
        return self.search.variants.get(point.get(VARIANT, ""), Variant())

    def recipes(self, point: Point, seed: int, name: str = "", base: Recipe | None = None) -> list[Recipe]:
        """The runs of the trial `name`, in order. Each starts from the one before, and the last is the trial's own.

        With another `base`, they are that recipe's runs at this point, and take nothing else from the search.
        """
        variant, values = self.variant(point), {key: value for key, value in point.items() if key != VARIANT}
        # A model from before the trials began to differ would say nothing of their difference.
        picking = {"select_from": "last_stage"} if base is None and self._varies_second_stage else {}
        recipes = []
        for number, changes in enumerate((*variant.before, variant.set)):
            chain = {"init_from.run": str(self.folder.trial(name).earlier(number))} if number else {}
            layers = (picking, values, changes, {"seed": seed, **chain})
            recipes.append(layered(self.base.task, (base or self.base).model_dump(), *layers))
        return recipes

    @property
    def shares_first_stage(self) -> bool:
        return any(map(self._second_stage_only, self.search.varied_keys))

    @property
    def unranked_epochs(self) -> int:
        """The first epochs, in which trials are all alike or have no model yet, so no scheduler may act."""
        alike = all(map(self._second_stage_only, self.search.varied_keys))
        first = self.base.STAGES[0]
        return self.base.stage(first).epochs if alike or first not in self.base.MODEL_STAGES else 0

    def best_score(self, point: Point, history: list[dict[str, Any]]) -> float | None:
        """The score of the model that a trial with this history keeps."""
        recipe = self.recipes(point, 0)[-1]
        best = recipe.best_epoch(history)
        if best is None or (recipe.select_from == "last_stage" and best["stage"] != recipe.last_stage):
            return None
        return best["validation"][recipe.select_by]

    @property
    def _varies_second_stage(self) -> bool:
        """An environment's options count, since they may be those of its reward."""
        return any(key.partition(".")[0] in (self.base.STAGES[1], "reward", "env") for key in self.search.varied_keys)

    def _second_stage_only(self, key: str) -> bool:
        return key.partition(".")[0] in self.base.second_stage_only()
