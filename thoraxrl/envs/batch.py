"""Many copies of an environment, each reset by a key of its own and never reset unasked.

Gymnasium's vector environments give every copy the same options and restart those that finish.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from copy import deepcopy
from typing import Any, NamedTuple, Self

import gymnasium
import numpy as np

from thoraxrl.envs.base import Info, Observation
from thoraxrl.envs.extras import Extras, extras_of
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
    extras: Extras


class Played(NamedTuple):
    returns: Scores
    terms: dict[str, Scores]
    """The part of the returns that the environment says each term of its reward gave, before any weight."""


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

    def play(self, tokens: np.ndarray, lengths: np.ndarray) -> Played:
        """What whole action sequences `[episodes, tries, steps]` earn, as `[episodes, tries]`."""
        episodes, tries, steps = tokens.shape
        places, taken = list(np.ndindex(episodes, tries)), lengths.ravel().tolist()
        if play := _batched_play(type(self.env)):
            reports = Texts.from_padded(tokens.reshape(-1, steps), lengths.ravel())
            returns, terms = play([self._envs[row] for row, _ in places], reports)
        else:
            stepped = (self._step_through(row, tokens[row, n, : lengths[row, n]]) for row, n in places)
            taken, returns, each = zip(*stepped, strict=True)
            terms = {name: [own.get(name, 0) for own in each] for name in sorted(set().union(*each))}
        for (row, _), length, total in zip(places, taken, returns, strict=True):
            self._finish(row, length, self._finite(total))
        shape = episodes, tries
        return Played(np.reshape(returns, shape), {name: np.reshape(each, shape) for name, each in terms.items()})

    def take_finished(self) -> list[EpisodeSummary]:
        """The episodes that have ended since the last call."""
        finished, self._finished = self._finished, []
        return finished

    def observed(self, observations: Sequence[Observation]) -> Observed:
        views = [seen["images"][seen["views"] > 0] if "views" in seen else seen["images"] for seen in observations]
        extras = extras_of(observations, self.env.observation_space)
        return Observed(np.concatenate(views), [len(study) for study in views], extras)

    def _restart(self, row: int) -> tuple[Observation, Info]:
        return self._envs[row].reset(seed=self._keys[row].seed, options=deepcopy(self._keys[row].options))

    def _finite(self, reward: Any) -> float:
        if not math.isfinite(reward := float(reward)):
            raise TrainingError(f"The environment {self.env} gave a reward that is not finite: {reward}.")
        return reward

    def _finish(self, row: int, length: int, total_reward: float) -> None:
        self._finished.append(EpisodeSummary(self._keys[row].seed, length, total_reward))

    def _step_through(self, row: int, actions: np.ndarray) -> tuple[int, float, Counter[str]]:
        """The episode's length, its return, and the sums of its `reward_terms`."""
        self._restart(row)
        total, terms = 0.0, Counter[str]()
        for length, action in enumerate(actions.tolist(), start=1):
            _, reward, terminated, truncated, info = self._envs[row].step(action)
            terms.update(info.get("reward_terms", {}))
            total += self._finite(reward)
            if terminated or truncated:
                return length, total, terms
        raise UserError(
            f"{type(self.env.unwrapped).__name__} must end its episode at token 0 or after text.max_tokens tokens."
        )


def _batched_play(kind: type) -> Any:
    """A subclass or a wrapper that changes `step` or `reset` cannot be stood in for by an inherited `play`."""
    owner = next(each for each in kind.__mro__ if vars(each).keys() & {"play", "step", "reset"})
    return getattr(kind, "play", None) if "play" in vars(owner) else None


def patients_of(keys: Sequence[Key], infos: Sequence[Info]) -> list[str]:
    """Where the environment names none, each study is taken for a patient of its own."""
    named = zip(keys, infos, strict=True)
    return [str(info.get("patient", info.get("study", key.options or key.seed))) for key, info in named]


def _copied(values: Any) -> Any:
    if not isinstance(values, dict):
        return values  # The contract refuses it.
    return {key: value.copy() if isinstance(value, np.ndarray | list) else value for key, value in values.items()}
