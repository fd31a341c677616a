"""Where training stands. The order of the data follows from it and the seed."""

from dataclasses import dataclass, field
from typing import Any

from thoraxrl.policies.update import UpdateResult, add_sums
from thoraxrl.recipes.recipe import Recipe


@dataclass
class Progress:
    stage: int = 0
    epoch: int = 0
    batch: int = 0
    updates: int = 0
    seconds: float = 0
    epoch_sums: dict[str, float] = field(default_factory=dict)
    epoch_counts: dict[str, float] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Any] | None = None
    """The best epoch's entry in the history, with what was `fitted` to its validation."""
    before_rl: dict[str, Any] | None = None
    """The same for the weights that the RL stage started from."""

    def add_update(self, result: UpdateResult, seconds: float) -> None:
        self.epoch_sums = add_sums([self.epoch_sums, result.sums])
        self.epoch_counts = add_sums([self.epoch_counts, dict.fromkeys(result.sums, result.count) | result.counts])
        self.batch += 1
        self.updates += 1
        self.seconds += seconds

    def end_epoch(self, recipe: Recipe, validation: dict[str, float | None]) -> dict[str, Any]:
        """Returns the epoch's entry in the history."""
        entry = {
            "stage": recipe.STAGES[self.stage],
            "epoch": self.epoch + 1,
            "updates": self.updates,
            "seconds": round(self.seconds, 1),
            "train": {name: total / max(1, self.epoch_counts[name]) for name, total in self.epoch_sums.items()},
            "validation": validation,
        }
        self.history.append(entry)
        self.batch, self.epoch_counts, self.epoch_sums = 0, {}, {}
        self.align_with(recipe)
        return entry

    def align_with(self, recipe: Recipe) -> None:
        """Move on to the next epoch that `recipe` asks for. A restored run's may have more than the one that saved."""
        if self.history and self.batch == 0:
            self.stage, self.epoch = recipe.STAGES.index(self.history[-1]["stage"]), self.history[-1]["epoch"]
        while self.stage < len(recipe.STAGES) and self._is_over(recipe.STAGES[self.stage], recipe):
            self.stage, self.epoch, self.batch = self.stage + 1, 0, 0

    def _is_over(self, stage: str, recipe: Recipe) -> bool:
        return self.epoch >= recipe.stage(stage).epochs or recipe.has_stalled(stage, self.history)
