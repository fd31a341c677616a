"""The tasks. This is the only place that knows their names and lists their parts."""

from pkgutil import resolve_name
from typing import Any, Literal

from thoraxrl.errors import UserError, suggest


class _Lazy:
    """A part is imported when it is first used: checking settings needs no torch, and predicting needs no Ray."""

    def __init__(self, name: str) -> None:
        self._name = f"thoraxrl.{name}"

    def __get__(self, instance: object, owner: type) -> Any:
        return resolve_name(self._name)


class TaskDefinition:
    title: str
    recipe: _Lazy  # its settings
    environment: _Lazy  # its default Gymnasium environment
    model_spec: _Lazy  # what is stored beside a model's weights
    network: _Lazy  # builds the network of a model spec
    task: _Lazy  # a recipe with its data
    algorithm: _Lazy  # its RLlib Algorithm
    evaluation: _Lazy  # scores a split
    predictor: _Lazy  # answers users' images
    workload: _Lazy  # what `thoraxrl cost` measures


class Report(TaskDefinition):
    title = "Report writer"
    recipe = _Lazy("recipes.report:ReportRecipe")
    environment = _Lazy("envs.report:ReportEnv")
    model_spec = _Lazy("agents.settings:WriterSpec")
    network = _Lazy("agents.writer.base:build_writer")
    task = _Lazy("tasks.report.task:ReportTask")
    algorithm = _Lazy("policies.report.algorithm:ReportAlgorithm")
    evaluation = _Lazy("evaluation.reports:ReportEvaluation")
    predictor = _Lazy("prediction.predictors:ReportPredictor")
    workload = _Lazy("tasks.report.workload:ReportWorkload")


class Classify(TaskDefinition):
    title = "Classifier"
    recipe = _Lazy("recipes.classify:ClassifyRecipe")
    environment = _Lazy("envs.classify:ClassificationEnv")
    model_spec = _Lazy("agents.settings:ClassifierSpec")
    network = _Lazy("agents.classifier.network:Classifier")
    task = _Lazy("tasks.classify.task:ClassifyTask")
    algorithm = _Lazy("policies.classify.algorithm:ClassifierAlgorithm")
    evaluation = _Lazy("evaluation.labels:LabelEvaluation")
    predictor = _Lazy("prediction.predictors:LabelPredictor")
    workload = _Lazy("tasks.classify.workload:ClassifyWorkload")


TaskName = Literal["report", "classify"]
TASKS: dict[str, TaskDefinition] = {"report": Report(), "classify": Classify()}


def definition(task: Any) -> TaskDefinition:
    if not isinstance(task, str) or task not in TASKS:
        raise UserError(f"There is no task '{task}'. {suggest(str(task), TASKS)}")
    return TASKS[task]


def default_task(dataset: Any) -> str:
    return "report" if any(study.report for study in dataset.studies) else "classify"
