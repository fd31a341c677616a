"""What the classifier finds out about its rewards, and how they set its calls."""

import numpy as np
import pytest
import torch
from stand_ins import Biased

from thoraxrl.data.studies import Box
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.evaluation.pointing import fixed_point_hits
from thoraxrl.metrics.calibration import Calibration
from thoraxrl.policies.classify.losses import temporal_difference_loss
from thoraxrl.tasks.classify.payoffs import RewardRange, gains_of, try_both_calls


class Steered(ClassificationEnv):
    def step(self, action):
        self._waiting[0] = int(action[0])
        return super().step(action)


def payoffs_of(kind, data):
    with EnvBatch(lambda: kind(data=data, image_size=16, episode_length=2)) as envs:
        return list(try_both_calls(envs, [Key(seed) for seed in range(12)], (1, 4)))


def test_both_calls_are_tried_on_each_study(few):
    for step in payoffs_of(Biased, few):
        present, gains = step.targets > 0, gains_of(step.rewards)
        assert (gains == np.where(present, [-2, 31, 2, 2], -2)).all()
    lowest, span = RewardRange.of(np.concatenate([step.rewards for step in payoffs_of(Biased, few)]))
    assert (lowest.tolist(), span.tolist()) == ([-1, -30, -1, -1], [2, 31, 2, 2])


def test_plays_that_came_to_different_studies_are_not_compared(few):
    first, second = payoffs_of(Steered, few)
    assert np.isfinite(gains_of(first.rewards)).all()
    assert np.isnan(gains_of(second.rewards)).all()


def test_q_logits_settle_at_the_mean_of_the_discounted_rewards():
    rewards, calls = torch.tensor([0.0, 0, 0, 1]), torch.ones(4, dtype=torch.long)
    q_values = torch.tensor([9, 0.5 * 0.25 + 0.5 * 0.75]).logit(0.01).requires_grad_()
    following = torch.tensor(0.75).logit().expand(4)
    for discount, settled in ((0.5, True), (0.0, False)):
        loss = temporal_difference_loss(q_values.expand(4, 2), calls, rewards, following, discount, q_logits=True)
        assert (torch.autograd.grad(loss.sum(), q_values)[0].abs().max() < 1e-6) == settled


def test_the_rewards_move_the_thresholds():
    random = np.random.default_rng(0)
    targets = (random.random((2000, 1)) < 0.2).astype(int)
    logits = targets + random.normal(size=targets.shape)

    def called(if_present, if_absent):
        calibration = Calibration.fit(logits, targets, np.where(targets, if_present, if_absent))
        return calibration.calls(calibration.probabilities(logits)).mean()

    assert 0 == called(-2, -2) < called(2, -20) < called(2, -2) < called(20, -2) < called(2, 2) == 1


@pytest.mark.parametrize(("patients", "hits"), [("abcd", [1, 1, 1, 0]), ("aaab", [0, 0, 0, 0])])
def test_the_fixed_point_comes_from_other_patients(patients, hits):
    marked = [[Box("Mass", 0.6, 0.6, 0.2, 0.2)]] * 3 + [[Box("Mass", 0.1, 0.1, 0.2, 0.2)]]
    assert fixed_point_hits(list(patients), marked).tolist() == hits
