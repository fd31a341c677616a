"""Whatever an RLlib user sets either reaches the recipe, or is refused with what to use in its place."""

import inspect
from typing import Self

import pytest
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from support import quick_config

from thoraxrl.errors import UserError
from thoraxrl.policies.unsupported import SUPPORTED

SETTERS = [
    name
    for name, method in inspect.getmembers(AlgorithmConfig, inspect.isfunction)
    if inspect.signature(method).return_annotation in ("Self", "AlgorithmConfig", Self)
    and name not in ("copy", "update_from_dict", "get_config_for_module")
]


@pytest.mark.parametrize("task", ["report", "classify"])
def test_training_setters_hold_for_both_stages(task):
    config = quick_config(task).training(lr=0.25, train_batch_size_per_learner=3, grad_clip=7).learners(num_learners=2)
    recipe = config.parsed_recipe()
    stages = [recipe.stage(stage) for stage in recipe.STAGES]
    assert [(each.learning_rate, each.batch_size, each.gradient_clip) for each in stages] == [(0.25, 6, 7)] * 2
    assert recipe.hardware.learners == 2


def test_a_setter_wins_over_the_recipe_also_with_rllibs_default_value():
    recipe = (
        quick_config("classify").training(gamma=0.99, lr=0.001, train_batch_size=32).debugging(seed=5).parsed_recipe()
    )
    assert (recipe.td.discount, recipe.td.learning_rate, recipe.td.batch_size, recipe.seed) == (0.99, 0.001, 32, 5)


def test_environment_names_the_environment_its_options_and_the_data(tmp_path):
    options = {"data": tmp_path, "mishap": "nan"}
    recipe = quick_config("classify").environment("stand_ins:Mishap", env_config=options).parsed_recipe()
    assert (recipe.env.id, recipe.env.options, recipe.data.path) == (
        "stand_ins:Mishap",
        {"mishap": "nan"},
        str(tmp_path),
    )


@pytest.mark.parametrize(
    ("setter", "arguments", "advice"),
    [
        ("training", {"gamma": 0.9}, "reward.weights"),
        ("training", {"lr": [[0, 1e-3], [100, 1e-4]]}, "`schedule`"),
        ("training", {"train_batch_size": 8, "train_batch_size_per_learner": 3}, "Set one of them"),
        ("training", {"lr": -0.5}, "learning_rate"),
        ("training", {"num_epochs": 4}, "each stage's `epochs`"),
        ("training", {"grad_clip_by": "value"}, "global norm"),
        ("env_runners", {"num_env_runners": 2}, "num_learners"),
        ("env_runners", {"explore": False}, "td.exploration"),
        ("environment", {"clip_rewards": True}, "ClipReward"),
        ("environment", {"env": 3}, "Gymnasium id"),
        ("evaluation", {"evaluation_interval": 5}, "thoraxrl.evaluate"),
        ("rl_module", {"model_config": {"fcnet_hiddens": [8]}}, "`backbone`"),
        ("multi_agent", {"policies": {"a", "b"}}, "one module"),
        ("offline_data", {"input_": "episodes"}, "data.path"),
        ("resources", {"num_gpus": 1}, "num_gpus_per_learner"),
        ("framework", {"framework": "tf2"}, "PyTorch"),
        ("api_stack", {"enable_rl_module_and_learner": False}, "new API stack"),
        ("learners", {"learner_class": object}, "ReportLearner"),
    ],
)
def test_what_does_not_apply_is_refused_with_what_to_use(setter, arguments, advice):
    with pytest.raises(UserError, match=advice):
        getattr(quick_config("report"), setter)(**arguments).build_algo()


@pytest.mark.parametrize("setter", SETTERS)
def test_no_argument_of_any_setter_is_silently_ignored(setter):
    """It tries values until RLlib stores one. Validation must then refuse it, unless it is a supported setting."""
    names = list(inspect.signature(getattr(AlgorithmConfig, setter)).parameters)[1:]
    usual, stored = quick_config("classify"), 0
    for name in {*names} - {"kwargs"}:
        for value in (7, True, False, "other", {"a": 7}, [7], len, object):
            config = usual.copy()
            try:
                getattr(config, setter)(**{name: value})
            except ValueError, TypeError, AssertionError, KeyError, AttributeError:
                continue
            changed = {key.lstrip("_") for key, now in vars(config).items() if now != vars(usual).get(key)}
            if changed - SUPPORTED - {"callbacks_class"}:
                stored += 1
                with pytest.raises(UserError, match="does not take"):
                    config.validate()
                break
    assert stored


def test_settings_that_only_restate_what_is_done_are_accepted():
    config = quick_config("report").framework("torch").env_runners(num_env_runners=0).training(gamma=1.0)
    config.api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True).validate()
    assert config.parsed_recipe() == quick_config("report").parsed_recipe()
