"""What an RLlib user types, on one learner. test_cluster.py does the same on two, and under a Tuner."""

from collections import Counter
from unittest.mock import patch

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import ClipReward, NormalizeReward, TransformReward
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.utils.spaces.space_utils import batch
from ray.tune import register_env
from safetensors.torch import load_file
from stand_ins import NegatedRewards
from support import built, differing, history, learner_of, quick_config

import thoraxrl
from thoraxrl.data.vocabulary import END
from thoraxrl.envs import CLASSIFY_ENV_ID
from thoraxrl.envs.batch import Key
from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.errors import UserError
from thoraxrl.policies.classify.algorithm import ClassifierAlgorithm, ClassifierLearner

BOTH = pytest.mark.parametrize("task", ["report", "classify"])
TD = {"priors.epochs": 0}


@pytest.fixture(autouse=True)
def own_registry():
    with patch.dict(gymnasium.registry):
        yield


def weights_of(algorithm):
    return learner_of(algorithm).network_weights()


def after_two_updates(config):
    with built(config) as algorithm:
        algorithm.training_step()
        algorithm.training_step()
        return weights_of(algorithm)


def wrapped(few, wrap):
    register_env("wrapped", lambda config: wrap(ClassificationEnv(**config)))
    return quick_config("classify", few, **TD).environment("wrapped")


def test_setters_train_the_same_weights_as_the_recipes_own_keys(few):
    keys = {"td": {"learning_rate": 0.01, "batch_size": 6, "discount": 0.9, "gradient_clip": 0.1}, "seed": 3}
    config = quick_config("classify", **TD).environment(NegatedRewards, env_config={"data": few}).debugging(seed=3)
    trained = after_two_updates(config.training(lr=0.01, train_batch_size_per_learner=6, gamma=0.9, grad_clip=0.1))
    wanted = quick_config("classify", few, **TD, **keys, **{"env.id": "stand_ins:NegatedRewards"})
    assert not differing(trained, after_two_updates(wanted))
    assert differing(trained, after_two_updates(quick_config("classify", few, **TD, seed=3)))


@BOTH
def test_results_have_rllibs_keys_and_a_saved_algorithm_is_a_checkpoint_and_a_model(task, few, runs, tmp_path):
    with built(quick_config(task, few)) as algorithm:
        results = [algorithm.train() for _ in range(2)]
        algorithm.save_to_path(tmp_path / "middle")
    with built(Algorithm.from_checkpoint(tmp_path / "middle")) as algorithm:
        results.append(algorithm.train())
        saved = algorithm.save_to_path(tmp_path / "end")
        defined = {name: score for name, score in results[-1]["validation"].items() if not np.isnan(score)}
        assert defined.items() <= algorithm.evaluate().items()

    assert [(each["training_iteration"], each["done"]) for each in results] == [(1, False), (2, False), (3, True)]
    sampled = [each["env_runners"] for each in results]
    steps = np.cumsum([each["num_env_steps_sampled"] for each in sampled]).tolist()
    assert [each["num_env_steps_sampled_lifetime"] for each in results] == steps
    assert [each["num_env_steps_sampled_lifetime"] for each in sampled] == steps
    assert all(
        each["episode_return_min"] <= each["episode_return_mean"] <= each["episode_return_max"] for each in sampled
    )
    assert results[-1]["learners"]["default_policy"]["total_loss"] == results[-1]["train"]["loss"]
    if task == "report":
        assert sampled[-1]["episode_return_mean"] == pytest.approx(results[-1]["train"]["reward"])
        assert results[-1]["evaluation"]["env_runners"]["episode_return_mean"] == pytest.approx(
            results[-1]["validation"]["reward"]
        )
    else:
        assert steps == [35, 70, 105]

    assert history(saved) == history(runs[task])
    assert not differing(*(load_file(f"{run}/model/model.safetensors") for run in (saved, runs[task])))
    image = next(few.glob("images/*frontal.png"))
    assert thoraxrl.load(saved).predict(image) == thoraxrl.predict(saved, image) == thoraxrl.predict(runs[task], image)
    assert thoraxrl.evaluate(saved)["studies"] == 7


def test_a_checkpoint_from_before_the_first_model_opens_and_says_so(few, tmp_path):
    with built(quick_config("classify", few)) as algorithm:
        algorithm.train()
        algorithm.save_to_path(tmp_path)
    assert "saved early, in the priors stage" in " ".join(thoraxrl.evaluate(tmp_path)["warnings"])


def test_a_runs_folder_is_restored_and_loaded_without_unpickling(runs, few, tmp_path):
    with built(ClassifierAlgorithm.from_checkpoint(runs["classify"])) as algorithm:
        assert (algorithm.finished, algorithm.iteration) == (True, 3)
        with pytest.raises(UserError, match="will not be overwritten"):
            algorithm.save_to_path(runs["classify"])
        algorithm.save_to_path(tmp_path)
    pickles = list(tmp_path.rglob("*.pkl"))
    assert pickles
    for file in pickles:
        file.write_text("no pickle")
    assert thoraxrl.evaluate(tmp_path)["studies"] == 7


def test_the_writers_module_writes_the_report_that_the_model_does(few, tmp_path):
    with built(quick_config("report", few, **{"decoding.beams": 1})) as algorithm:
        algorithm.train()
        algorithm.save_to_path(tmp_path)
        env = algorithm.task.env_maker("validation", algorithm.spec)()
        modules = (
            algorithm.get_module(),
            RLModule.from_checkpoint(tmp_path / "learner_group/learner/rl_module/default_policy"),
        )
    (answer,) = thoraxrl.load(tmp_path).predict(env.unwrapped.studies[0].images)
    for module in modules:
        (observation, _), words, ended = env.reset(options={"study": 0}), [], False
        while not ended:
            action = int(module.forward_inference({"obs": batch([observation])})["actions"][0])
            observation, _, *over, _ = env.step(action)
            words, ended = words + [env.unwrapped.vocabulary[action]] * (action != END), any(over)
        assert "".join(words) == answer["report"].lower().replace(" ", "") != ""


def test_the_classifiers_module_gives_actions_that_its_environment_takes(few):
    with built(quick_config("classify", few)) as algorithm:
        envs, module = learner_of(algorithm).envs, algorithm.get_module()
        observations = {"obs": batch(envs.reset([Key(0), Key(1)])[0])}
        for forward in (module.forward_inference, module.forward_exploration):
            assert all(action.numpy() in envs.env.action_space for action in forward(observations)["actions"])
        with pytest.raises(UserError, match=r"thoraxrl\.load"):
            module.forward_inference({"obs": torch.zeros(1, 32, 32)})


def test_weights_and_state_move_between_algorithms(few):
    with built(quick_config("classify", few)) as one, built(quick_config("classify", few)) as other:
        one.train()
        other.set_weights(one.get_weights())
        assert not differing(weights_of(one), weights_of(other))
        other.set_state(one.get_state())
        assert other.train()["train"] == one.train()["train"]


@BOTH
def test_callbacks_see_every_episode_once_and_change_no_weight(task, few):
    fired, returns = Counter(), {True: [], False: []}

    class Watching(RLlibCallback):
        def on_episode_end(self, *, episode, env_runner, metrics_logger, **_):
            returns[env_runner.config.in_evaluation].append(episode.get_return())
            metrics_logger.log_value("longest", len(episode), reduce="max")

        def on_evaluate_end(self, *, evaluation_metrics, **_):
            fired["validation reward"] = evaluation_metrics["reward"]

    events = ["on_algorithm_init", "on_evaluate_start", "on_train_result", "on_episode_start", "on_episode_step"]
    counters = {event: lambda event=event, **_: fired.update([event]) for event in events}
    changes = TD if task == "classify" else {"cross_entropy.epochs": 0, "text.max_tokens": 8}
    with built(quick_config(task, few, **changes).callbacks(Watching, **counters)) as algorithm:
        result, watched = algorithm.train(), weights_of(algorithm)
    sides = {False: result["env_runners"], True: result["evaluation"]["env_runners"]}
    for side, stats in sides.items():
        assert len(returns[side]) == stats["num_episodes"] > 0
        assert np.mean(returns[side]) == pytest.approx(stats["episode_return_mean"])
        assert stats["longest"] == stats["episode_len_max"]
    assert fired == {
        **dict.fromkeys(events[:3], 1),
        "on_episode_start": sum(stats["num_episodes"] for stats in sides.values()),
        "on_episode_step": sum(stats["num_env_steps_sampled"] for stats in sides.values()),
        "validation reward": result["validation"]["reward"],
    }
    with built(quick_config(task, few, **changes)) as algorithm:
        algorithm.train()
        assert not differing(watched, weights_of(algorithm))


def test_a_learner_subclass_changes_the_loss(few):
    class Idle(ClassifierLearner):
        def compute_loss_for_module(self, **arguments):
            return 0 * super().compute_loss_for_module(**arguments)

    with built(quick_config("classify", few).learners(learner_class=Idle)) as algorithm:
        algorithm.training_step()
        gradients = [each.grad for each in algorithm.get_module().parameters() if each.grad is not None]
    assert gradients
    assert not any(gradient.any() for gradient in gradients)


def test_a_reward_wrapper_trains_the_classifier_as_the_same_change_to_its_label_rewards_does(few):
    negated = after_two_updates(wrapped(few, lambda env: TransformReward(env, lambda reward: -reward)))
    assert not differing(negated, after_two_updates(quick_config("classify", few, **TD).environment(NegatedRewards)))
    assert differing(negated, after_two_updates(quick_config("classify", few, **TD)))


@pytest.mark.parametrize(
    ("wrap", "values"),
    [
        (lambda env: ClipReward(env, 0, 0.5), {0, 0.5}),
        (lambda env: TransformReward(ClipReward(env, -0.5, 1), lambda reward: 4 * reward), {-2, 4}),
        (NormalizeReward, None),
    ],
)
def test_reward_wrappers_reach_each_labels_reward(few, wrap, values):
    with built(wrapped(few, wrap)) as algorithm:
        algorithm.training_step()
        rewards = {
            float(each) for past in algorithm.replay.sample(8, np.random.default_rng(0)) for each in past.rewards.flat
        }
    assert rewards == values if values else len(rewards) > 2


def test_what_would_be_ignored_is_refused(few):
    with pytest.raises(UserError, match=r"not info\['label_rewards'\]"):
        after_two_updates(quick_config("classify", few, **TD).environment("stand_ins:ScalarRewardOnly"))
    register_env("always train", lambda _: gymnasium.make(CLASSIFY_ENV_ID, data=few, image_size=32, agents=3))
    with pytest.raises(UserError, match="split"):
        quick_config("classify", few).environment("always train").build_algo()
    with built(quick_config("classify", few)) as algorithm:
        for call, advice in (
            (algorithm.get_policy, "get_module"),
            (lambda: algorithm.compute_single_action({}), "forward_inference"),
            (lambda: algorithm.get_module("other"), "default_policy"),
            (lambda: algorithm.learner_group.update(episodes=[]), "training_step"),
            (lambda: algorithm.save_to_path("s9://bucket/run"), "no object store"),
        ):
            with pytest.raises(UserError, match=advice):
                call()
