"""The report writer's Algorithm, with its Config and its Learner."""

from typing import Any, ClassVar

from torch import Tensor

from thoraxrl.algorithms import make_algorithm
from thoraxrl.errors import UserError
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.learner import RolloutLearner
from thoraxrl.policies.report.cross_entropy import CrossEntropy
from thoraxrl.policies.report.module import WriterModule
from thoraxrl.policies.report.policy_gradient import PolicyGradient
from thoraxrl.policies.update import UpdateRequest, UpdateResult
from thoraxrl.recipes.report import ReportRecipe


class ReportLearner(RolloutLearner):
    RULES: ClassVar = {"cross_entropy": CrossEntropy, "policy_gradient": PolicyGradient}

    def fit_statistics(self) -> None:
        super().fit_statistics()
        self.fit_probe()


class ReportConfig(RecipeConfig):
    MODULE, LEARNER = WriterModule, ReportLearner

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or ReportAlgorithm)

    def discount_settings(self) -> dict[str, Any]:
        if self.gamma not in (None, 1):
            raise UserError(
                f"gamma={self.gamma} cannot be used: a report's rewards are added up with no discount. Leave it unset. "
                "To favour short reports, add a term to the recipe's reward.weights."
            )
        return {}


class ReportAlgorithm(RecipeAlgorithm):
    """Cross-entropy, then policy gradient."""

    recipe: ReportRecipe
    _reference: dict[str, Tensor] | None = None
    """The weights that the learners measure KL against."""

    @classmethod
    def get_default_config(cls) -> ReportConfig:
        return ReportConfig(cls)

    def update_learners(self, request: UpdateRequest) -> UpdateResult:
        if request.stage == "policy_gradient" and self._reference is not self.weights_before_rl:
            if make_algorithm(self.recipe.policy_gradient).measures_kl:
                weights = self.weights_before_rl = self.weights_before_rl or self.current_weights()
                self.learner_group.each(lambda learner: learner.rules[request.stage].set_reference(weights))
            self._reference = self.weights_before_rl
        return super().update_learners(request)
