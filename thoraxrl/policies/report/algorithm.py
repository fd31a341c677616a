"""The report writer's Algorithm, with its Config and its Learner."""

from typing import Any, ClassVar

from thoraxrl.errors import UserError
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.learner import RolloutLearner
from thoraxrl.policies.report.cross_entropy import CrossEntropy
from thoraxrl.policies.report.module import WriterModule
from thoraxrl.policies.report.policy_gradient import PolicyGradient


class ReportLearner(RolloutLearner):
    RULES: ClassVar = {"cross_entropy": CrossEntropy, "policy_gradient": PolicyGradient}

    def build(self) -> None:
        super().build()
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

    @classmethod
    def get_default_config(cls) -> ReportConfig:
        return ReportConfig(cls)
