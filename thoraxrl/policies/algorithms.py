"""The Algorithm of each task."""

from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.policies.classify.algorithm import ClassifierAlgorithm
from thoraxrl.policies.report.algorithm import ReportAlgorithm

ALGORITHMS: dict[str, type[RecipeAlgorithm]] = {"report": ReportAlgorithm, "classify": ClassifierAlgorithm}
