"""RLlib's episode callbacks. There are no EnvRunners to fire them, so each learner does, for its own environments."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from typing import Any

import gymnasium
import numpy as np
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

EPISODE_EVENTS = ("on_episode_created", "on_episode_start", "on_episode_step", "on_episode_end", "on_sample_end")

MakeEnv = Callable[[], gymnasium.Env]


class EpisodeCallbacks:
    """Callbacks are given it as their `env_runner`. It has an EnvRunner's `config`, `module` and `metrics`."""

    def __init__(self, config: Any, module: Any, worker_index: int, in_evaluation: bool) -> None:
        self.config, self.module, self.worker_index = copy(config), module, worker_index
        self.config.in_evaluation = in_evaluation
        self.metrics = MetricsLogger()
        self._callbacks = [kind() for kind in force_list(config.callbacks_class)]
        self._seeds: Container[int] | None = ()
        self._samples: list[SingleAgentEpisode] = []

    def watch(self, make_env: MakeEnv) -> MakeEnv:
        """Watching is slow, since a report is then played token by token. So it is done only on demand."""

        def make() -> gymnasium.Env:
            env = make_env()
            self.fire("on_environment_created", env=env, env_context=EnvContext({}, self.worker_index))
            return _Watched(env, self) if any(map(self._listens_to, EPISODE_EVENTS)) else env

        return make

    @contextmanager
    def sampling(self, seeds: Container[int] | None) -> Iterator[None]:
        """Within it, episodes with these seeds are reported, or all if that is None. Replayed ones are no samples."""
        self._seeds, self._samples = seeds, []
        try:
            yield
        finally:
            self._seeds = ()
        if self._samples:
            self.fire("on_sample_end", samples=self._samples)

    def reports(self, seed: int | None) -> bool:
        return self._seeds is None or seed in self._seeds

    def collect(self, episode: SingleAgentEpisode) -> None:
        if self._listens_to("on_sample_end"):
            self._samples.append(episode)

    def fire(self, event: str, **arguments: Any) -> None:
        arguments |= {"env_runner": self, "metrics_logger": self.metrics}
        make_callback(event, self._callbacks, getattr(self.config, f"callbacks_{event}"), kwargs=arguments)

    def _listens_to(self, event: str) -> bool:
        overridden = (getattr(type(each), event) is not getattr(RLlibCallback, event) for each in self._callbacks)
        return any(overridden) or bool(getattr(self.config, f"callbacks_{event}"))


class _Watched(gymnasium.Wrapper):
    """An episode begins with its first step: a learner also resets environments only to see their images."""

    def __init__(self, env: gymnasium.Env, callbacks: EpisodeCallbacks) -> None:
        super().__init__(env)
        self.envs = [env]  # RLlib's callbacks expect a vector environment.
        self._callbacks = callbacks
        self._episode: SingleAgentEpisode = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode, self._start = None, deepcopy((observation, info)) if self._callbacks.reports(seed) else None
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        if self._start is None:
            return self.env.step(action)
        episode, taken = self._episode or self._begin(*self._start), deepcopy(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        # A report's images would otherwise be held once for each token.
        last = episode.get_observations(-1)
        kept = {key: last[key] if np.array_equal(last.get(key), now) else copy(now) for key, now in observation.items()}
        episode.add_env_step(kept, taken, float(reward), deepcopy(info), terminated=terminated, truncated=truncated)
        self._fire("on_episode_step")
        if episode.is_done:
            self._fire("on_episode_end", prev_episode_chunks=[])
            self._callbacks.collect(episode)
        return observation, reward, terminated, truncated, info

    def _begin(self, observation: Any, info: dict[str, Any]) -> SingleAgentEpisode:
        self._episode = SingleAgentEpisode(observation_space=self.observation_space, action_space=self.action_space)
        self._fire("on_episode_created")
        self._episode.add_env_reset(observation, info)
        self._fire("on_episode_start")
        return self._episode

    def _fire(self, event: str, **arguments: Any) -> None:
        module = self._callbacks.module
        self._callbacks.fire(event, episode=self._episode, env=self, env_index=0, rl_module=module, **arguments)
