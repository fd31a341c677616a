"""Episode statistics under RLlib's names, which stock stoppers, schedulers and loggers look for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ray.rllib.core import ALL_MODULES, DEFAULT_MODULE_ID
from ray.rllib.utils import metrics as names

from thoraxrl.envs.batch import EpisodeSummary


@dataclass
class EpisodeStats:
    episodes: int = 0
    steps: int = 0
    shortest: float = math.inf
    longest: float = 0
    rewarded: int = 0
    """The episodes that have a return."""
    total_return: float = 0
    lowest: float = math.inf
    highest: float = -math.inf

    def add(self, episodes: Sequence[EpisodeSummary]) -> None:
        lengths = [episode.length for episode in episodes]
        returns = [episode.total_reward for episode in episodes if episode.total_reward is not None]
        self.episodes, self.steps = self.episodes + len(lengths), self.steps + sum(lengths)
        self.shortest, self.longest = min([self.shortest, *lengths]), max([self.longest, *lengths])
        self.rewarded, self.total_return = self.rewarded + len(returns), self.total_return + sum(returns)
        self.lowest, self.highest = min([self.lowest, *returns]), max([self.highest, *returns])

    def metrics(self) -> dict[str, float]:
        counts = {names.NUM_EPISODES: self.episodes, names.NUM_ENV_STEPS_SAMPLED: self.steps}
        lengths = {
            names.EPISODE_LEN_MEAN: self.steps / max(1, self.episodes),
            names.EPISODE_LEN_MIN: self.shortest,
            names.EPISODE_LEN_MAX: self.longest,
        }
        returns = {
            names.EPISODE_RETURN_MEAN: self.total_return / max(1, self.rewarded),
            names.EPISODE_RETURN_MIN: self.lowest,
            names.EPISODE_RETURN_MAX: self.highest,
        }
        return counts | (lengths if self.episodes else {}) | (returns if self.rewarded else {})


@dataclass
class LifetimeCounts:
    episodes: int = 0
    env_steps: int = 0

    def add(self, episodes: Sequence[EpisodeSummary]) -> None:
        self.episodes += len(episodes)
        self.env_steps += sum(episode.length for episode in episodes)


def rllib_results(
    logged: dict[str, Any], evaluation: dict[str, Any], sampled: EpisodeStats, lifetime: LifetimeCounts, loss: float
) -> dict[str, Any]:
    """`logged` is what callbacks and learners gave their MetricsLoggers.

    Cross-entropy follows the references and collects no rewards. The validation episodes' returns stand in there.
    """
    steps = {names.NUM_ENV_STEPS_SAMPLED_LIFETIME: lifetime.env_steps}
    env_runners = {
        **logged.get(names.ENV_RUNNER_RESULTS, {}),
        **({} if sampled.rewarded else evaluation[names.ENV_RUNNER_RESULTS]),
        **sampled.metrics(),
        names.NUM_EPISODES_LIFETIME: lifetime.episodes,
        **steps,
    }
    learners = logged.get(names.LEARNER_RESULTS, {})
    learners.setdefault(DEFAULT_MODULE_ID, {})["total_loss"] = loss
    learners.setdefault(ALL_MODULES, {})[names.NUM_ENV_STEPS_TRAINED_LIFETIME] = lifetime.env_steps
    return {
        **logged,
        **steps,
        names.ENV_RUNNER_RESULTS: env_runners,
        names.LEARNER_RESULTS: learners,
        names.EVALUATION_RESULTS: evaluation,
    }
