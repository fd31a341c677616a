"""Chest X-ray report writers and classifiers, trained by reinforcement learning on Ray.

Each command has a function of the same name here. Importing the package registers its environments.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from thoraxrl import envs
from thoraxrl.errors import TrainingError, UserError

if TYPE_CHECKING:
    from thoraxrl.runs.check import check
    from thoraxrl.runs.compare import compare
    from thoraxrl.runs.cost import cost
    from thoraxrl.runs.demo import demo
    from thoraxrl.runs.download import download
    from thoraxrl.runs.evaluate import evaluate
    from thoraxrl.runs.few_shot import few_shot
    from thoraxrl.runs.inspect import inspect
    from thoraxrl.runs.label import label
    from thoraxrl.runs.predict import load, predict
    from thoraxrl.runs.prepare import prepare
    from thoraxrl.runs.score import score
    from thoraxrl.runs.train import train
    from thoraxrl.runs.tune import tune

__version__ = "0.3.0"
__all__ = [
    "TrainingError",
    "UserError",
    "check",
    "compare",
    "cost",
    "demo",
    "download",
    "envs",
    "evaluate",
    "few_shot",
    "inspect",
    "label",
    "load",
    "predict",
    "prepare",
    "score",
    "train",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Import a command when it is first used: torch and Ray take seconds, and not all commands need them."""
    if name not in __all__:
        raise AttributeError(f"module 'thoraxrl' has no attribute '{name}'")
    return getattr(import_module(f"thoraxrl.runs.{'predict' if name == 'load' else name}"), name)
