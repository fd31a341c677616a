"""Making Gymnasium's reward wrappers reach the classifier, which learns from `info["label_rewards"]`."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from thoraxrl.errors import UserError

ROUNDING = 1e-6  # An environment may take the mean of the same label rewards again, in another precision.
REWARDS_SO_FAR = "rewards_so_far"
"""In `info`: the step's reward and the label rewards, as they were when they last agreed."""


def carry_reward_wrappers(env: gymnasium.Env) -> gymnasium.Env:
    """Puts a `LabelRewards` around the environment, and around each of its wrappers."""
    if isinstance(env, gymnasium.Wrapper):
        env.env = carry_reward_wrappers(env.env)
    return LabelRewards(env)


class LabelRewards(gymnasium.Wrapper):
    """Does to each label's reward what `env` did to the step's reward, unless `env` changed those itself."""

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if "label_rewards" not in info or "label_mask" not in info:
            return observation, reward, terminated, truncated, info  # The contract refuses it.
        rewards, (reward_before, rewards_before) = info["label_rewards"], info.get(REWARDS_SO_FAR, (None, None))
        if np.array_equal(rewards, rewards_before):
            if transform := self._transform():
                rewards = np.vectorize(transform, otypes=[np.float32])(np.asarray(rewards, float)) * info["label_mask"]
            elif np.isfinite(float(reward)) and not math.isclose(reward, reward_before, abs_tol=ROUNDING):
                raise UserError(
                    f"{type(self.env).__name__} changes the step's reward and not info['label_rewards'], which the "
                    "classifier learns from. Change both, or use a gymnasium.RewardWrapper such as TransformReward."
                )
        info = info | {"label_rewards": rewards, REWARDS_SO_FAR: (reward, np.array(rewards))}
        return observation, reward, terminated, truncated, info

    def _transform(self) -> Callable[[float], Any] | None:
        env = self.env
        if isinstance(env, gymnasium.wrappers.NormalizeReward):
            return lambda reward: reward / np.sqrt(env.return_rms.var + env.epsilon)
        return env.reward if isinstance(env, gymnasium.RewardWrapper) else None
