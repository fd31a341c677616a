import numpy as np
import pytest

from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.envs.wrappers import carry_reward_wrappers
from thoraxrl.errors import UserError


class CostlyMisses(ClassificationEnv):
    """It changes the label rewards only where a finding is missed, and takes their mean again at every step."""

    bonus = 0

    def step(self, action):
        missed = (self._targets() > 0) & (action == 0)
        observation, _, *ending, info = super().step(action)
        rewards = info["label_rewards"] - missed
        return (
            observation,
            float(rewards.mean(dtype=self.dtype)) + self.bonus,
            *ending,
            info | {"label_rewards": rewards},
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_is_no_change_to_the_reward_and_a_small_bonus_is(dtype):
    own = CostlyMisses(image_size=16, label_names=["Cardiomegaly", "Effusion", "Mass"])
    env, own.dtype = carry_reward_wrappers(own), dtype
    rewards = []
    for seed in range(8):
        env.reset(seed=seed)
        rewards.append(env.step(np.ones(3, np.int64))[1])
    assert pytest.approx(-1 / 3) in rewards
    own.bonus = 1e-4
    with pytest.raises(UserError, match="changes the step's reward"):
        env.step(np.ones(3, np.int64))
