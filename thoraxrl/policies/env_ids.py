"""A Gymnasium id for whatever `AlgorithmConfig.environment` accepts, since a recipe names its environment."""

import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from ray.rllib.env.env_context import EnvContext

from thoraxrl.errors import UserError
from thoraxrl.plugins import parameters_of
from thoraxrl.policies.ray_internals import registered_env_creator


def env_id_of(env: Any) -> str:
    if isinstance(env, str):
        creator = registered_env_creator(env)
        return env if creator is None else _register(env, _given_one_dict(creator))
    if not (isinstance(env, type) and issubclass(env, gymnasium.Env)):
        raise UserError(f"env must be a Gymnasium id, a name given to register_env, or an Env class. It is {env!r}.")
    name = f"{env.__module__}:{env.__qualname__}"
    if list(parameters_of(env)) in (["config"], ["env_config"]):
        return _register(name, _given_one_dict(env))
    return _register(name, env) if env.__module__ == "__main__" or "." in env.__qualname__ else name


def _given_one_dict(creator: Callable[[EnvContext], Any]) -> Callable[..., Any]:
    return lambda **arguments: creator(EnvContext(arguments, worker_index=0))


def _register(name: str, entry_point: Any) -> str:
    id = "rllib/" + re.sub(r"\W+", "_", name)
    gymnasium.registry[id] = EnvSpec(id, entry_point)
    return id
