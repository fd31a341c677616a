"""The report writer's Algorithm."""

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.config import RecipeConfig
from thoraxrl.policies.report.learner import ReportLearner, WriterModule


class ReportConfig(RecipeConfig):
    TASK, MODULE, LEARNER = "report", WriterModule, ReportLearner


class ReportAlgorithm(RecipeAlgorithm):
    """Cross-entropy, then policy gradient."""

    @classmethod
    def get_default_config(cls) -> ReportConfig:
        return ReportConfig(cls)
