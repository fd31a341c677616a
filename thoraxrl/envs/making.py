"""Making the environment that the settings name, be it ours or a user's."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from thoraxrl import plugins
from thoraxrl.errors import UserError, suggest


def find_spec(id: str) -> EnvSpec:
    """A registered id, `module:Id-v0` (the module registers it), an entry point, or `module:Name`."""
    module, _, name = id.rpartition(":")
    if module and not name.isidentifier():
        plugins.search_working_directory()
        try:
            __import__(module)
        except ImportError as error:
            raise UserError(f"'{id}' cannot be imported: {error}.") from error
        id = name
    if id in gymnasium.registry:
        return gymnasium.registry[id]
    known = plugins.installed("environments")
    if ":" not in id and id not in known:
        ours = [other for other in gymnasium.registry if other.startswith("thoraxrl/")]
        raise UserError(f"There is no environment '{id}'. {suggest(id, [*ours, *known])}")
    kind = plugins.find("environments", id, gymnasium.Env)
    return EnvSpec(kind.__name__, entry_point=kind)


class EnvMaker:
    """Makes copies of one environment. It gets those `offered` arguments that its constructor names."""

    def __init__(self, id: str, offered: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self.id = id
        self._spec = replace(find_spec(id), order_enforce=False, disable_env_checker=True)
        entry = self._spec.entry_point
        creator: Any = load_env_creator(entry) if isinstance(entry, str) else entry
        plugins.check_options(id, creator, options)
        self.takes = _named_arguments(creator)
        self._arguments = {name: value for name, value in offered.items() if name in self.takes} | dict(options)

    def __call__(self) -> gymnasium.Env:
        return gymnasium.make(self._spec, **self._arguments)


def _named_arguments(creator: Any) -> set[str]:
    """With `**kwargs` a class takes its parent's arguments too."""
    if isinstance(creator, type):
        constructors = [vars(kind)["__init__"] for kind in creator.__mro__[:-1] if "__init__" in vars(kind)]
    else:
        constructors = [creator]
    names: set[str] = set()
    for constructor in constructors:
        parameters = inspect.signature(constructor).parameters
        names.update(parameters)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names
