"""Making the environment that the settings name, be it ours or a user's."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from thoraxrl import plugins
from thoraxrl.errors import UserError, suggest

NAMING = "If a module of yours registers it, name both: module:Id-v0."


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
        raise UserError(f"There is no environment '{id}'. {suggest(id, [*ours, *known])} {NAMING}")
    kind = plugins.find("environments", id, gymnasium.Env)
    return EnvSpec(kind.__name__, entry_point=kind)


class Registrations:
    """What a script registered with Gymnasium. Unpickled in one of Ray's workers, it registers the same there."""

    def __init__(self, ids: Iterable[Any]) -> None:
        names = {id.removeprefix("__main__:") for id in ids if isinstance(id, str)}
        self._specs = [_portable(gymnasium.registry[name]) for name in names & gymnasium.registry.keys()]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        gymnasium.registry.update({spec.id: spec for spec in self._specs})


def _portable(spec: EnvSpec) -> EnvSpec:
    """A worker has another `__main__`, so the class itself must travel."""
    return replace(spec, entry_point=_creator(spec)) if str(spec.entry_point).startswith("__main__:") else spec


def _creator(spec: EnvSpec) -> Any:
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


class EnvMaker:
    """Makes copies of one environment.

    Of the `offered` and `fixed` arguments it gets those that its constructor names. The registered `kwargs` win over
    the first, `options` over those, and `fixed` over all. Given a data set, a function or a wrapper that takes
    `**kwargs` is taken to hand them on to one of ours, and gets them all.
    """

    def __init__(
        self,
        id: str,
        offered: Mapping[str, Any],
        options: Mapping[str, Any],
        fixed: Mapping[str, Any] | None = None,
        wrap: Callable[[gymnasium.Env], gymnasium.Env] | None = None,
    ) -> None:
        self.id, self._wrap, fixed = id, wrap, fixed or {}
        self.spec = replace(find_spec(id), order_enforce=False, disable_env_checker=True)
        creator = _creator(self.spec)
        plugins.check_options(id, creator, options)
        self.takes, self.hands_on = _named_arguments(creator), _hands_on_arguments(creator)
        if self.hands_on and fixed.get("data") is not None:
            self.takes |= {*offered, *fixed}
        weakest, strongest = ({k: v for k, v in each.items() if k in self.takes} for each in (offered, fixed))
        self.arguments = {**weakest, **self.spec.kwargs, **options, **strongest}

    def __call__(self) -> gymnasium.Env:
        env = gymnasium.make(self.spec, **self.arguments)
        return self._wrap(env) if self._wrap else env

    def for_scoring(self) -> gymnasium.Env:
        """Wrappers such as NormalizeReward do not adapt in it, so that one epoch's scores compare with another's."""
        env = layer = self()
        while isinstance(layer, gymnasium.Wrapper):
            if hasattr(layer, "update_running_mean"):
                layer.update_running_mean = False
            layer = layer.env
        return env


def _hands_on_arguments(creator: Any) -> bool:
    is_environment = isinstance(creator, type) and not issubclass(creator, gymnasium.Wrapper)
    kinds = [parameter.kind for parameter in plugins.parameters_of(creator).values()]
    return not is_environment and inspect.Parameter.VAR_KEYWORD in kinds


def _named_arguments(creator: Any) -> set[str]:
    """With `**kwargs` a class takes its parent's arguments too."""
    if isinstance(creator, type):
        constructors = [vars(kind)["__init__"] for kind in creator.__mro__[:-1] if "__init__" in vars(kind)]
    else:
        constructors = [creator]
    names: set[str] = set()
    for constructor in constructors:
        parameters = plugins.parameters_of(constructor)
        names.update(parameters)
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return names
