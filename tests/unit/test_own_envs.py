"""Environments and rewards as users write and register them."""

import gymnasium
import numpy as np
import pytest
from support import only

from thoraxrl import plugins
from thoraxrl.data.vocabulary import END
from thoraxrl.envs import CLASSIFY_ENV_ID, REPORT_ENV_ID
from thoraxrl.envs.classify import judge_calls
from thoraxrl.envs.report import ReportEnv


@pytest.mark.parametrize(("term", "reward"), [("stand_ins:Shortfall", -1), ("findings", 0)])
def test_an_empty_report_is_never_the_best(few, term, reward):
    env = ReportEnv(few, image_size=16, reward=only(term))
    normal = next(number for number, study in enumerate(env.studies) if not study.labels)
    env.reset(options={"study": normal})
    assert env.step(END)[1] == reward
    target = env.reset(options={"study": normal})[1]["target"]
    assert [env.step(token)[1] for token in (*target[:3], END)][-1] > reward


@pytest.mark.parametrize("given", [[0], (0,), np.array([0]), np.array([0, 5]), range(1)])
def test_studies_may_come_in_any_sequence(given):
    env = gymnasium.make(CLASSIFY_ENV_ID, image_size=16)
    assert {env.reset(seed=seed, options={"studies": given})[1]["study"] for seed in range(3)} == {"phantom00000"}


@pytest.mark.parametrize(
    ("id", "options"),
    [
        *((CLASSIFY_ENV_ID, {"studies": given}) for given in ([], 0, [0.5], [0, -1], [0, 999], ["0"])),
        *((REPORT_ENV_ID, {"study": given}) for given in (0.5, -1, [0])),
        (CLASSIFY_ENV_ID, {"study": 0}),
        (REPORT_ENV_ID, {"studies": [0]}),
    ],
)
def test_a_study_that_is_not_there_is_never_replaced_by_a_random_one(id, options):
    with pytest.raises(ValueError, match="stud"):
        gymnasium.make(id, image_size=16).reset(options=options)


@pytest.mark.parametrize("value", [0.5, np.nan, -1, 1e9])
def test_an_action_is_a_whole_choice(value):
    for id, shape in ((REPORT_ENV_ID, ()), (CLASSIFY_ENV_ID, 4)):
        (env := gymnasium.make(id, image_size=16)).reset(seed=0)
        with pytest.raises(ValueError, match=r"not a token|0s and 1s"):
            env.step(np.full(shape, value))
        env.step(np.ones(shape))
    with pytest.raises(ValueError, match="0s and 1s"):
        judge_calls(np.array([value]), np.array([1]))


def test_a_plugins_annotations_may_name_what_was_never_imported():
    def make(scale: Unimported = 1):  # noqa: F821
        return scale

    assert plugins.construct("own", make, options={"scale": 2}) == 2
