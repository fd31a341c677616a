"""The task of a recipe."""

from typing import Any

from thoraxrl.policies.classify.task import ClassifyTask
from thoraxrl.policies.recipe import Recipe
from thoraxrl.policies.report.task import ReportTask
from thoraxrl.policies.task import Task

TASKS: dict[str, type[Task[Any, Any]]] = {"report": ReportTask, "classify": ClassifyTask}


def task_of(recipe: Recipe, whole_as: str | None = None) -> Task[Any, Any]:
    return TASKS[recipe.task](recipe, whole_as)
