"""Rewards and metrics written as plain functions of texts, or as classes whose instances are such functions."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from inspect import Parameter
from typing import Any

import numpy as np

from thoraxrl import plugins
from thoraxrl.data.studies import name_key
from thoraxrl.errors import UserError, first_few

# TRL's names, and those that the field's scorers use.
OTHER_NAMES = {
    "completions": ("hyps", "hypotheses", "candidates", "predictions"),
    "references": ("refs", "reference", "ground_truth"),
    "study": ("id", "ids", "study_id", "study_ids"),
}
LABEL_OUTPUTS = {"probabilities", "calls"}
OUTPUTS = {"completions", *OTHER_NAMES["completions"], *LABEL_OUTPUTS}
LOADED_AT_ONCE = 16

Arguments = Mapping[str, Any]
"""By name, something with one entry for each study."""


def find_function(kind: str, name: str, base: type | None = None) -> Any:
    """It must ask for a model's outputs by name, so that a stored run can name nothing else to be called."""
    found = plugins.load(kind, name)
    if base and isinstance(found, type) and issubclass(found, base):
        return plugins.find(kind, name, base)
    if OUTPUTS.isdisjoint(parameter_names(found)):
        other = f"be a subclass of {base.__module__}.{base.__name__}, or " if base else ""
        first = "`completions`" + ", or a classifier's `probabilities`" * (kind == "metrics")
        raise UserError(f"'{name}' must {other}be a function that takes {first}.")
    return found


def parameter_names(found: Any) -> Collection[str]:
    try:
        return plugins.parameters_of(found.__call__ if isinstance(found, type) else found)
    except TypeError, ValueError:
        return ()


def instance_of(name: str, kind: type, options: Mapping[str, Any], device: str) -> Any:
    """A process makes one, however many environments use it: it may hold a large model."""
    return _instance(name, kind, json.dumps(_with_device(kind, options, device), sort_keys=True, default=str))


@lru_cache(maxsize=LOADED_AT_ONCE)
def _instance(name: str, kind: type, options: str) -> Any:
    return plugins.construct(name, kind, options=json.loads(options))


def _with_device(make: Callable[..., Any], options: Mapping[str, Any], device: str) -> Mapping[str, Any]:
    if "device" in options or "device" not in plugins.parameters_of(make):
        return options
    import torch

    return {**options, "device": ("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device}


class PluginFunction:
    """It is given the arguments that it names, or all of them if it takes `**kwargs`."""

    def __init__(self, name: str, found: Any, options: Mapping[str, Any], device: str = "auto") -> None:
        self.name, self._options = name, {}
        if isinstance(found, type):
            self._function = instance_of(name, found, options, device)
        else:
            plugins.check_options(name, found, options)
            self._function, self._options = found, dict(_with_device(found, options, device))

    def __call__(self, arguments: Arguments, for_none: float = np.nan) -> np.ndarray:
        by_key = {
            name_key(other): arguments[own] for own in OTHER_NAMES.keys() & arguments for other in OTHER_NAMES[own]
        }
        by_key |= {name_key(name): values for name, values in arguments.items()}
        given: dict[str, Any] = {}
        for name, parameter in plugins.parameters_of(self._function).items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given = {**arguments, **given}
            elif name_key(name) in by_key:
                given[name] = by_key[name_key(name)]
            elif not (name in self._options or parameter.kind is parameter.VAR_POSITIONAL or _has_default(parameter)):
                offered = first_few(list(arguments), limit=20)
                raise UserError(f"'{self.name}' asks for `{name}`, and there is only: {offered}.")
        scores = self._function(**given | self._options)
        scores = scores.tolist() if hasattr(scores, "tolist") else scores
        if isinstance(scores, list | tuple):
            scores = [for_none if score is None else score for score in scores]
        try:
            return np.array(scores, np.float64)
        except TypeError, ValueError:
            raise UserError(f"'{self.name}' must return numbers, and returned {str(scores)[:80]}.") from None


def _has_default(parameter: Parameter) -> bool:
    return parameter.default is not parameter.empty


def report_arguments(
    completions: Sequence[str], references: Sequence[str], rows: Sequence[Mapping[str, Any]]
) -> Arguments:
    """TRL's `prompts` are the studies' context."""
    prompts = ["\n".join(filter(None, (row.get("indication"), row.get("earlier_report")))) for row in rows]
    return {"prompts": prompts, **by_column(rows), "completions": list(completions), "references": list(references)}


def by_column(rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """A cell that a row lacks is None."""
    return {name: [row.get(name) for row in rows] for name in {name: None for row in rows for name in row}}
