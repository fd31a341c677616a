"""Finding a class by name: one of ours, an installed entry point, or `module:Name`."""

import inspect
import sys
from annotationlib import Format
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from thoraxrl.errors import UserError, suggest

BUILT_IN = {
    "algorithms": {
        "grpo": "thoraxrl.algorithms:Grpo",
        "rloo": "thoraxrl.algorithms:Rloo",
        "scst": "thoraxrl.algorithms:Scst",
    },
    "backbones": {},
    "environments": {},
    "metrics": {},
    "labellers": {"rules": "thoraxrl.metrics.findings.rules:RuleLabeller"},
    "readers": {
        "r2gen": "thoraxrl.data.layouts.r2gen:R2GenReader",
        "nih": "thoraxrl.data.layouts.nih:NihReader",
        "iu-openi": "thoraxrl.data.layouts.iu_xray:OpenIReader",
        "iu-kaggle": "thoraxrl.data.layouts.iu_xray:KaggleReader",
        "chexpert": "thoraxrl.data.layouts.chexpert:CheXpertReader",
        "mimic-cxr": "thoraxrl.data.layouts.mimic:MimicReader",
        "chexpert-plus": "thoraxrl.data.layouts.public_tables:CheXpertPlusReader",
        "padchest": "thoraxrl.data.layouts.public_tables:PadChestReader",
        "rsna": "thoraxrl.data.layouts.public_tables:RsnaReader",
        "vindr-cxr": "thoraxrl.data.layouts.public_tables:VinDrReader",
        "voc": "thoraxrl.data.layouts.voc:VocReader",
        "table": "thoraxrl.data.layouts.table:TableReader",
    },
    "rewards": {
        "bleu_4": "thoraxrl.envs.rewards:Bleu4",
        "findings": "thoraxrl.envs.rewards:Findings",
        "meteor": "thoraxrl.envs.rewards:Meteor",
        "net_benefit": "thoraxrl.envs.rewards:NetBenefit",
        "rouge_l": "thoraxrl.envs.rewards:RougeL",
    },
    "priors": {"semantic": "thoraxrl.agents.priors:SemanticAgent", "visual": "thoraxrl.agents.priors:VisualAgent"},
    "writers": {
        "language_model": "thoraxrl.agents.writer.language_model:LanguageModelWriter",
        "memory": "thoraxrl.agents.writer.memory_writer:MemoryWriter",
    },
}


def installed(kind: str) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=f"thoraxrl.{kind}")}


def load(kind: str, name: str) -> Any:
    target = BUILT_IN[kind].get(name) or (name if ":" in name else installed(kind).get(name))
    if target is None:
        known = [*BUILT_IN[kind], *installed(kind)]
        hint = suggest(name, known) if known else "Install its package, or give it as module:Name."
        raise UserError(f"'{name}' is not among the {kind}. {hint}")
    if name not in BUILT_IN[kind]:
        search_working_directory()
    try:
        return EntryPoint(name, target, kind).load()
    except Exception as error:
        advice = " Only your script's own process knows it: move it to a module." * target.startswith("__main__:")
        raise UserError(f"'{name}' cannot be imported: {type(error).__name__}: {error}.{advice}") from error


def find(kind: str, name: str, base: type) -> Any:
    """The subclass of `base` that `name` stands for. A stored model can name nothing else to be called."""
    found = load(kind, name)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"'{name}' must be a subclass of {base.__module__}.{base.__name__}.")
    if inspect.isabstract(found):
        raise UserError(f"'{name}' must define {', '.join(sorted(vars(found)['__abstractmethods__']))}.")
    return found


def extra_library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(f"This needs {name}: pip install 'thoraxrl[{extra}]' ({error}).") from None


def search_working_directory() -> None:
    """Python leaves it off the path of an installed command. It goes last, where it shadows nothing."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)


def parameters_of(make: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations may name what is imported only for type checking."""
    return inspect.signature(make, annotation_format=Format.FORWARDREF).parameters


def check_options(name: str, make: Callable[..., Any], options: Mapping[str, Any], fixed: int = 0) -> None:
    """Refuse an option that `make` does not take after its first `fixed` arguments."""
    parameters = list(parameters_of(make).values())[fixed:]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return
    names = [parameter.name for parameter in parameters]
    for option in options.keys() - names:
        raise UserError(f"'{name}' has no option '{option}'. {suggest(option, names) if names else ''}".strip())


def construct[Made](name: str, make: Callable[..., Made], *arguments: Any, options: Mapping[str, Any]) -> Made:
    check_options(name, make, options, len(arguments))
    return make(*arguments, **options)
