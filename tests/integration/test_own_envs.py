"""Environments and rewards as users write and register them."""

import gymnasium
import pytest
from gymnasium.envs.registration import WrapperSpec
from stand_ins import Counted
from support import QUICK, history, only, quick_recipe, train_briefly

import thoraxrl
from thoraxrl.envs import CLASSIFY_ENV_ID
from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.envs.report import ReportEnv
from thoraxrl.errors import UserError
from thoraxrl.runs.training_run import open_algorithm

ID = "Own-v0"


@pytest.fixture
def register():
    yield lambda entry_point, **spec: gymnasium.register(ID, entry_point, **spec) or {"env.id": ID}
    gymnasium.registry.pop(ID, None)


def wrapper(name, **arguments):
    return (WrapperSpec(name, f"gymnasium.wrappers:{name}", arguments),)


def test_a_reward_runs_in_validation_as_in_training(few):
    changes = {"hardware.precision": "bfloat16", "cross_entropy.epochs": 0, "text.max_tokens": 4, "data.limit": 8}
    with open_algorithm(quick_recipe("report", few, **changes, reward=only("stand_ins:TorchReward"))) as algorithm:
        result = algorithm.train()
    assert result["validation"]["reward"] == pytest.approx(1.001, abs=1e-6)


def test_an_environment_may_reuse_its_arrays(few, runs, tmp_path):
    settings = QUICK["classify"] | {"env.id": "stand_ins:ReusedArrays"}
    thoraxrl.train("classify", few, out=tmp_path, preset="tiny", set=settings)
    assert history(tmp_path) == history(runs["classify"])


@pytest.mark.parametrize(
    "limit", [{"max_episode_steps": 2}, {"additional_wrappers": wrapper("TimeLimit", max_episode_steps=2)}]
)
def test_a_time_limit_takes_no_study_out_of_the_scores(register, few, tmp_path, limit):
    train_briefly("classify", few, tmp_path, **register(ClassificationEnv, **limit), episode_length=4)
    scored, plain = (thoraxrl.evaluate(tmp_path, set={"env.id": id}) for id in (ID, CLASSIFY_ENV_ID))
    assert (scored["studies"], scored["metrics"]) == (7, pytest.approx(plain["metrics"], abs=1e-6))


def test_a_time_limit_takes_no_study_out_of_an_epoch(register, few):
    changes = register(ClassificationEnv, max_episode_steps=2)
    with open_algorithm(quick_recipe("classify", few, **changes, episode_length=4)) as algorithm:
        assert [sum(len(key.options["studies"][:2]) for key in keys) for keys in algorithm.epoch_batches()] == [
            16,
            16,
            3,
        ]


def test_a_time_limit_never_ends_a_report_before_its_reward(register, few, tmp_path):
    changes = register(ReportEnv, max_episode_steps=10)
    with pytest.raises(UserError, match=r"stops after 10 tokens: set text\.max_tokens=10"):
        train_briefly("report", few, tmp_path, **changes)
    result = train_briefly("report", few, tmp_path, **changes, **{"text.max_tokens": None})
    assert result["validation"]["reward"] > 0
    assert "text.max_tokens is 10" in result["warnings"][0]


def test_registered_arguments_hold_but_for_the_split(register, few, tmp_path):
    changes = register(ReportEnv, kwargs={"reward": only("stand_ins:Shortfall"), "data": str(few), "split": "train"})
    result = train_briefly("report", None, tmp_path / "run", **changes)
    assert result["validation"]["reward"] == pytest.approx(result["validation"]["rouge_l"] - 1)
    assert ["`reward`" in result["warnings"][0], "`split`" in result["warnings"][1]] == [True, True]
    assert thoraxrl.evaluate(tmp_path / "run")["studies"] == 7
    with pytest.raises(UserError, match="the trials would not differ"):
        thoraxrl.tune("reward-weights", few, out=tmp_path / "search", preset="tiny", set=changes)
    with pytest.raises(UserError, match=r"env\.options\.split cannot be set"):
        train_briefly("report", few, tmp_path / "other", **{"env.options.split": "train"})


def test_normalised_rewards_do_not_adapt_in_validation(register, few):
    changes = register(ClassificationEnv, additional_wrappers=wrapper("NormalizeReward"))
    with (
        open_algorithm(quick_recipe("classify", few, **changes)) as wrapped,
        open_algorithm(quick_recipe("classify", few)) as plain,
    ):
        assert [wrapped.evaluate()["reward"] for _ in "ab"] == pytest.approx([plain.evaluate()["reward"]] * 2)
    assert thoraxrl.check("environment", ID)["problems"] == []


def test_rewards_that_drift_cannot_pick_the_model(cli, few, tmp_path):
    assert "give the same rewards" in cli.refusal("check", "environment", "stand_ins:DriftingRewards")
    with pytest.raises(UserError, match="give the same rewards"):
        train_briefly("classify", few, tmp_path, **{"env.id": "stand_ins:DriftingRewards", "select_by": "reward"})


def test_every_environment_is_closed_once(few, tmp_path):
    changes = {"env.id": "stand_ins:Counted", "backbone.frozen": True}
    train_briefly("classify", few, tmp_path / "run", **changes)
    thoraxrl.train("classify", out=tmp_path / "run", resume=True)
    thoraxrl.evaluate(tmp_path / "run")
    thoraxrl.check("environment", "stand_ins:Counted")
    with pytest.raises(UserError, match="no model"):
        train_briefly("classify", few, tmp_path / "failed", **changes, **{"backbone.name": "absent"})
    assert not Counted.unclosed
