"""The update rules, piece by piece."""

import numpy as np
import pytest
import torch

from thoraxrl.agents.views import Views
from thoraxrl.policies.classify.exploration import choose_calls, epsilon_at
from thoraxrl.policies.classify.losses import asymmetric_loss, temporal_difference_loss
from thoraxrl.recipes.settings import AugmentSettings
from thoraxrl.tasks.augment import augment


def test_the_asymmetric_loss_is_the_papers():
    logits, present = torch.tensor([0.3, -1.0, 2.0, -200.0]), torch.tensor([True, False, False, True])
    p = logits.sigmoid()
    wanted = [-p[0].log(), -p[1] * (1 - p[1]).log(), -p[2] * (1 - p[2]).log(), 200]
    assert asymmetric_loss(logits, present, 0, 1).tolist() == pytest.approx(list(map(float, wanted)), rel=1e-5)


def test_td_moves_only_the_call_that_was_made():
    q_values = torch.tensor([[0.2, 0.6]], requires_grad=True)
    temporal_difference_loss(q_values, torch.tensor([1]), torch.tensor([-1.0]), torch.tensor([2.0]), 0.5).backward()
    assert q_values.grad.tolist() == [[0, pytest.approx(0.6)]]


def test_epsilon_decays_and_both_rules_explore():
    assert [epsilon_at(progress, 0.2) for progress in (0, 0.5, 1, 2)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [epsilon_at(0.5, 0.2, start) for start in (0, 0.6)] == pytest.approx([0.2, 0.4])
    gaps, random = np.array([[0.5, 2.0, -1.0, -3.0], [1.0, -0.5, -1.0, -2.0]]), np.random.default_rng(0)
    assert choose_calls(gaps, 0, "swap_top", random).tolist() == [[1, 1, 0, 0], [1, 0, 0, 0]]
    assert choose_calls(gaps, 1, "swap_top", random).tolist() == [[1, 0, 0, 0], [0, 1, 0, 0]]
    shares = np.mean([choose_calls(gaps, 0.4, "per_label", random)[0] for _ in range(3000)], axis=0)
    assert shares == pytest.approx([0.8, 0.8, 0.2, 0.2], abs=0.03)


@pytest.mark.parametrize("kind", ["none", "jitter", "randaugment"])
def test_a_study_is_augmented_the_same_in_any_batch(kind):
    pixels, settings = torch.randint(256, (7, 24, 24), dtype=torch.uint8), AugmentSettings(kind=kind, flip=True)
    together = augment(Views(pixels, [1, 1, 1, 1, 1, 2]), settings, [np.random.default_rng(n) for n in range(6)]).data
    alone = augment(Views(pixels[5:], [2]), settings, [np.random.default_rng(5)]).data
    torch.testing.assert_close(together[5:], alone)
    assert not together.float().equal(pixels.float())
