"""Chest X-ray report writers and classifiers, trained by reinforcement learning on Ray.

Each command has a function of the same name here. Importing the package registers its environments.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from thoraxrl import envs
from thoraxrl.errors import TrainingError, UserError

if TYPE_CHECKING:
    from thoraxrl.commands.cache import cache
    from thoraxrl.commands.check import check
    from thoraxrl.commands.compare import compare
    from thoraxrl.commands.cost import cost
    from thoraxrl.commands.demo import demo
    from thoraxrl.commands.download import download
    from thoraxrl.commands.evaluate import evaluate
    from thoraxrl.commands.export import export
    from thoraxrl.commands.few_shot import few_shot
    from thoraxrl.commands.inspect import inspect
    from thoraxrl.commands.label import label
    from thoraxrl.commands.load import load
    from thoraxrl.commands.predict import predict
    from thoraxrl.commands.prepare import prepare
    from thoraxrl.commands.score import score
    from thoraxrl.commands.train import train
    from thoraxrl.commands.tune import tune

# An idle OpenMP thread spins for 300,000 turns, and on shared cores that keeps out the thread that it waits for.
# It is read once, when torch loads, so it cannot wait for a function to be called.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")

__version__ = "0.3.0"
__all__ = [
    "TrainingError",
    "UserError",
    "cache",
    "check",
    "compare",
    "cost",
    "demo",
    "download",
    "envs",
    "evaluate",
    "export",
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
    return getattr(import_module(f"thoraxrl.commands.{name}"), name)
