"""The fitted values put each finding's threshold where the reward breaks even."""

import numpy as np
import pytest

from thoraxrl.agents.writer.findings import threshold_values
from thoraxrl.policies.report.finding_values import ValueRegression, choose_flips, regression_sums

PREVALENCES = np.array([0.3, 0.1, 0.03])


def thresholds_after(gain, start=0.5, updates=300):
    random, regression = np.random.default_rng(0), ValueRegression(3)
    regression.restart(threshold_values(3, start))
    for _ in range(updates):
        probabilities = random.beta(1.5 * PREVALENCES, 1.5 * (1 - PREVALENCES), (16, 3))
        flips = choose_flips(probabilities, 2, [random] * 16)
        gains = np.take_along_axis(gain(random.random((16, 3)) < probabilities, random), flips, axis=1)
        slopes, intercepts = regression.add(regression_sums(flips, probabilities, gains)).T
    return (-intercepts / slopes).tolist()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
@pytest.mark.parametrize("break_even", [0.1, 0.7])
def test_rare_findings_too_are_stated_where_it_pays(break_even, scale):
    assert thresholds_after(lambda true, _: scale * (true - break_even)) == pytest.approx([break_even] * 3, abs=0.06)


def test_a_finding_that_the_reward_ignores_keeps_its_threshold():
    paid, *others = thresholds_after(lambda true, _: (true - 0.7) * [1, 0, 0], start=0.2)
    assert (paid, others) == (pytest.approx(0.7, abs=0.06), pytest.approx([0.2, 0.2]))


def test_a_stray_reward_does_not_silence_a_finding():
    strays = iter([-np.ones((16, 3)) * (np.arange(16) == 0)[:, None]])
    assert all(0.1 < each < 0.6 for each in thresholds_after(lambda *_: next(strays, np.zeros((16, 3))), start=0.2))


def test_flips_are_distinct_and_reach_a_finding_that_is_never_likely():
    flips = choose_flips(np.tile([0.25, 0.02, 0.0], (400, 1)), 2, [np.random.default_rng(0)] * 400)
    assert (flips[:, 0] != flips[:, 1]).all()
    assert 0 < (flips == 2).sum() < (flips == 1).sum() < (flips == 0).sum()
