"""What training needs from an environment, checked before it starts."""

import json
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from thoraxrl.data.vocabulary import SPECIAL_WORDS
from thoraxrl.envs.base import Info, Observation, StudyEnv
from thoraxrl.envs.classify import call_space
from thoraxrl.envs.extras import NOT_EXTRAS
from thoraxrl.errors import UserError

EPISODES_CHECKED, STEPS_CHECKED = 16, 16


def check_report_env(env: gymnasium.Env, image_size: int, max_tokens: int) -> None:
    words = _attribute(env, "vocabulary")
    _require(env, tuple(words[:2]) == SPECIAL_WORDS, f"start its vocabulary with {SPECIAL_WORDS}")
    _require(env, env.action_space == spaces.Discrete(len(words)), f"have the action space Discrete({len(words)})")
    target = np.asarray(_start(env, image_size).get("target", []))
    valid = target.ndim == 1 and target.dtype.kind == "i" and 0 <= target.max(initial=-1) < len(words)
    _require(env, valid, "give info['target'] at reset: the token ids of the report to teach")
    if (limit := env.spec and env.spec.max_episode_steps) and limit < max_tokens:
        _require(env, False, f"leave time for a report. It stops after {limit} tokens: set text.max_tokens={limit}")


def check_classification_env(env: gymnasium.Env, image_size: int, agents: int) -> None:
    labels = len(names := _attribute(env, "label_names"))
    _require(env, len({*names}) == labels and all(isinstance(n, str) for n in names), "give each label its own name")
    if env.has_wrapper_attr("decision_names"):
        _require(env, {*env.get_wrapper_attr("decision_names")} < {*names}, "list its decisions in label_names too")
    wanted = call_space(agents, labels)
    _require(env, env.action_space == wanted, f"take `agents`, and have call_space({agents}, {labels}) as actions")
    _require_shape(env, _start(env, image_size), "targets", (labels,))
    _, _, terminated, truncated, info = env.step(np.zeros(wanted.shape, np.int64))
    _require_shape(env, info, "label_rewards", (agents, labels))
    _require_shape(env, info, "label_mask", (labels,))
    if not (terminated or truncated):
        _require_shape(env, info, "targets", (labels,))


def check_held_out(env: gymnasium.Env) -> None:
    """A factory that does not hand on `split` would have the model validated on its training studies."""
    shown = env.unwrapped.studies if isinstance(env.unwrapped, StudyEnv) else []
    duty = "be given the run's `split`. Whatever makes it must take that argument, and hand it on"
    _require(env, not any(study.split == "train" for study in shown), duty)


def check_steady_rewards(env: gymnasium.Env) -> None:
    """Or a later epoch's reward could not be compared with an earlier one's."""

    def earned(seed: int) -> list[float]:
        info, rewards = env.reset(seed=seed)[1], []
        for action in info["target"] if "target" in info else [np.ones(env.action_space.shape or (), np.int64)]:
            _, reward, terminated, truncated, _ = env.step(np.maximum(action, 0))
            rewards.append(float(reward))
            if terminated or truncated:
                break
        return rewards

    first, _, again = map(earned, (0, 1, 0))
    steady = len(first) == len(again) and np.allclose(first, again, atol=1e-5, equal_nan=True)
    _require(env, steady, "give the same rewards for the same seed and actions in the validation split")


def check_episodes(env: gymnasium.Env) -> None:
    """Whole episodes: each observation keeps to its space, and the same seed and actions give the same ones again."""

    def observed(seed: int) -> list[Observation]:
        env.action_space.seed(seed)
        observations = [deepcopy(env.reset(seed=seed)[0])]
        for _ in range(STEPS_CHECKED):
            observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
            observations.append(deepcopy(observation))
            if terminated or truncated:
                break
        return observations

    try:
        json.dumps(env.get_wrapper_attr("epoch")(np.random.default_rng(0)) if env.has_wrapper_attr("epoch") else None)
    except TypeError:
        _require(env, False, "return reset options in JSON's types from `epoch`, since checkpoints hold them")
    for seed in range(EPISODES_CHECKED):
        for observation in (first := observed(seed)):
            _require(env, observation in env.observation_space, "keep every observation within its observation_space")
            _require(env, bool(np.any(observation.get("views", 1))), "show at least one view in every observation")
        duty = "play the same episode for the same seed and actions: draw from self.np_random"
        _require(env, data_equivalence(first, observed(seed)), duty)


def _start(env: gymnasium.Env, size: int) -> Info:
    observation, info = env.reset(seed=0)
    images = np.asarray(observation.get("images") if isinstance(observation, dict) else None)
    valid = images.dtype == np.uint8 and images.shape[1:] == (size, size)
    _require(env, valid, f"observe a dict whose 'images' are uint8 [views, {size}, {size}], as images.size asks")
    _require_declared(env, observation)
    repeatable = np.array_equal(images.copy(), env.reset(seed=0)[0]["images"])
    _require(env, repeatable, "start the same episode for the same seed: draw from self.np_random")
    return info


def _require_declared(env: gymnasium.Env, observation: Observation) -> None:
    space = env.observation_space
    declared = dict(space) if isinstance(space, spaces.Dict) else {}
    for name in sorted((observation.keys() ^ declared.keys()).difference(NOT_EXTRAS)):
        _require(env, False, f"have '{name}' both in its observation_space and in each observation, or in neither")
    for name in sorted(declared.keys() - {*NOT_EXTRAS}):
        _require(env, declared[name].is_np_flattenable, f"observe '{name}' in a space of a fixed size, or as Text")


def _attribute(env: gymnasium.Env, name: str) -> Any:
    _require(env, env.has_wrapper_attr(name), f"have the attribute `{name}`")
    return env.get_wrapper_attr(name)


def _require_shape(env: gymnasium.Env, info: Info, name: str, shape: tuple[int, ...]) -> None:
    _require(env, np.shape(info.get(name, ())) == shape, f"give info['{name}'] of shape {shape}")


def _require(env: gymnasium.Env, holds: bool, duty: str) -> None:
    if not holds:
        raise UserError(f"The environment {type(env.unwrapped).__name__} must {duty}.")
