"""Many copies of an environment, each reset by a key of its own and never reset unasked.

Gymnasium's vector environments give every copy the same options and restart those that finish.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from thoraxrl.envs.base import Info, Observation
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.metrics.tokens import Scores, Texts


class Key(NamedTuple):
    """All that is needed to start an episode again, on any machine."""

    seed: int
    options: dict[str, Any] | None = None


class Observed(NamedTuple):
    views: np.ndarray
    """Every view of every study, in order: uint8 pixels, or cached features."""
    view_counts: list[int]


class StepResult(NamedTuple):
    observation: Observation
    reward: float
    terminated: bool
    truncated: bool
    info: Info

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated


class EpisodeSummary(NamedTuple):
    seed: int
    length: int
    total_reward: float | None
    """None where a reference was followed, and no reward was asked for."""


class EnvBatch:
    """What passes in or out is copied, since an environment may reuse its arrays or change those that it is given."""

    def __init__(self, make_env: Callable[[], gymnasium.Env]) -> None:
        self._make_env, self._open = make_env, ExitStack()
        self._envs = [self._open.enter_context(make_env())]
        self._keys: Sequence[Key] = ()
        self._rewards: list[list[float]] = []
        self._finished: list[EpisodeSummary] = []

    def close(self) -> None:
        self._open.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def env(self) -> gymnasium.Env:
        return self._envs[0]

    @property
    def has_data_set(self) -> bool:
        return self.env.has_wrapper_attr("epoch")

    def epoch_keys(self, random: np.random.Generator, episodes: int, shuffle: bool = True) -> list[Key]:
        """One pass over the environment's data set or, if it has none, so many seeded episodes."""
        options = [None] * episodes
        if self.has_data_set:
            options = self.env.get_wrapper_attr("epoch")(random if shuffle else None)
        return list(map(Key, random.integers(2**62, size=len(options)).tolist(), options, strict=True))

    def reset(self, keys: Sequence[Key]) -> tuple[list[Observation], list[Info]]:
        while len(self._envs) < len(keys):
            self._envs.append(self._open.enter_context(self._make_env()))
        self._keys, self._rewards = keys, [[] for _ in keys]
        started = [tuple(map(_copied, self._restart(row))) for row in range(len(keys))]
        return [observation for observation, _ in started], [info for _, info in started]

    def step(self, rows: Sequence[int], actions: np.ndarray) -> list[StepResult]:
        steps = (self._envs[row].step(action.copy()) for row, action in zip(rows, actions, strict=True))
        results = [
            StepResult(_copied(seen), self._finite(reward), over, cut, _copied(info))
            for seen, reward, over, cut, info in steps
        ]
        for row, result in zip(rows, results, strict=True):
            self._rewards[row].append(result.reward)
            if result.ended:
                self._finish(row, len(self._rewards[row]), sum(self._rewards[row]))
        return results

    def play(self, tokens: np.ndarray, lengths: np.ndarray) -> Scores:
        """The returns `[episodes, tries]` of whole action sequences `[episodes, tries, steps]`."""
        episodes, tries, steps = tokens.shape
        places = list(np.ndindex(episodes, tries))
        # A subclass or a wrapper may have changed `step`, so only a class's own `play` can stand in for it.
        if "play" in vars(kind := type(self.env)):
            reports = Texts.from_padded(tokens.reshape(-1, steps), lengths.ravel())
            earned = getattr(kind, "play")([self._envs[row] for row, _ in places], reports)  # noqa: B009
            played = list(zip(lengths.ravel().tolist(), map(self._finite, earned), strict=True))
        else:
            played = [self._step_through(row, tokens[row, n, : lengths[row, n]]) for row, n in places]
        for (row, _), (length, total) in zip(places, played, strict=True):
            self._finish(row, length, total)
        return np.reshape([total for _, total in played], (episodes, tries))

    def take_finished(self) -> list[EpisodeSummary]:
        """The episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def observed(self, observations: Sequence[Observation]) -> Observed:
        views = [seen["images"][seen["views"] > 0] if "views" in seen else seen["images"] for seen in observations]
        return Observed(np.concatenate(views), [len(study) for study in views])

    def _restart(self, row: int) -> tuple[Observation, Info]:
        return self._envs[row].reset(seed=self._keys[row].seed, options=deepcopy(self._keys[row].options))

    def _finite(self, reward: Any) -> float:
        if not math.isfinite(reward := float(reward)):
            raise TrainingError(f"The environment {self.env} gave a reward that is not finite: {reward}.")
        return reward

    def _finish(self, row: int, length: int, total_reward: float) -> None:
        self._finished.append(EpisodeSummary(self._keys[row].seed, length, total_reward))

    def _step_through(self, row: int, actions: np.ndarray) -> tuple[int, float]:
        """The episode's length and its return."""
        self._restart(row)
        total = 0.0
        for length, action in enumerate(actions.tolist(), start=1):
            _, reward, terminated, truncated, _ = self._envs[row].step(action)
            total += self._finite(reward)
            if terminated or truncated:
                return length, total
        raise UserError(
            f"{type(self.env.unwrapped).__name__} must end its episode at token 0 or after text.max_tokens tokens."
        )


def patients_of(keys: Sequence[Key], infos: Sequence[Info]) -> list[str]:
    """Where the environment names none, each study is taken for a patient of its own."""
    named = zip(keys, infos, strict=True)
    return [str(info.get("patient", info.get("study", key.options or key.seed))) for key, info in named]


def _copied(values: Any) -> Any:
    if not isinstance(values, dict):
        return values  # The contract refuses it.
    return {key: value.copy() if isinstance(value, np.ndarray | list) else value for key, value in values.items()}
