"""The update rules, piece by piece."""

from unittest.mock import patch

import numpy as np
import pytest
import ray
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.utils.spaces.space_utils import batch
from support import differing, learner_of, quick_recipe

from thoraxrl.envs.batch import Key
from thoraxrl.policies.update import UpdateRequest
from thoraxrl.runs.training_run import open_algorithm


def count_backbone_images(learner):
    seen, model = [], learner.network.backbone.model
    forward = model.forward_features
    model.forward_features = lambda pixels: seen.append(len(pixels)) or forward(pixels)
    return seen


@pytest.mark.parametrize("task", ["report", "classify"])
def test_it_is_an_rllib_algorithm_and_one_learner_starts_no_cluster(few, task):
    with patch.object(ray, "init", side_effect=AssertionError), open_algorithm(quick_recipe(task, few)) as algorithm:
        assert isinstance(algorithm, Algorithm)
        assert algorithm.train()["training_iteration"] == 1
        observations, _ = learner_of(algorithm).envs.reset([Key(0), Key(1)])
        assert len(algorithm.get_module().forward_inference({"obs": batch(observations)})["actions"]) == 2
    assert not ray.is_initialized()


def test_a_policy_gradient_step_passes_each_view_through_the_backbone_once(few):
    changes = {"cross_entropy.epochs": 0, "policy_gradient.baseline": "greedy", "policy_gradient.batch_size": 35}
    with open_algorithm(quick_recipe("report", few, **changes)) as algorithm:
        seen = count_backbone_images(learner_of(algorithm))
        algorithm.training_step()
        assert seen == [sum(len(study.images) for study in algorithm.task.dataset.split("train"))]


def test_samples_and_their_gradient_see_the_same_policy(few):
    with open_algorithm(quick_recipe("report", few, **{"cross_entropy.epochs": 0, "writer.dropout": 0.5})) as algorithm:
        learner, keys = learner_of(algorithm), algorithm.epoch_batches()[0]

        def loss(stage):
            return next(learner.rules[stage].losses(UpdateRequest(stage, 0, 1, keys, [None] * len(keys))))[0].item()

        assert loss("policy_gradient") == loss("policy_gradient") != 0
        assert loss("cross_entropy") != loss("cross_entropy")


def test_a_frozen_backbone_runs_once_in_all_and_gives_the_uncached_result(few):
    recipe, results = quick_recipe("report", few, **{"backbone.frozen": True, "seed": 41}), []
    with open_algorithm(recipe) as algorithm:
        seen = count_backbone_images(learner_of(algorithm))
        results = [algorithm.train()["train"]["loss"] for _ in range(2)]
        studies = (*algorithm.task.dataset.split("train"), *algorithm.task.dataset.split("validation"))
        assert sum(seen) == sum(len(study.images) for study in studies)
    with open_algorithm(quick_recipe("report", few, **{"cross_entropy.backbone_factor": 0, "seed": 41})) as algorithm:
        assert [algorithm.train()["train"]["loss"] for _ in range(2)] == pytest.approx(results, rel=1e-4)


def test_the_priors_stage_leaves_the_diagnostic_agent_alone(few):
    with open_algorithm(quick_recipe("classify", few)) as algorithm:
        before = learner_of(algorithm).network_weights()
        algorithm.train()
        changed = differing(before, learner_of(algorithm).network_weights())
        assert {"team.priors.0", "team.priors.1"} <= {name[:13] for name in changed}
        assert not any(name.startswith(("team.diagnostic", "team.heads.0")) for name in changed)
        assert algorithm.progress.best is None


def test_replay_repeats_old_calls_and_the_target_network_lags(few):
    changes = {"priors.epochs": 0, "td.target_every": 2, "td.replay_capacity": 12}
    with open_algorithm(quick_recipe("classify", few, **changes)) as algorithm:
        learner = learner_of(algorithm)
        team, target = learner.network.team, learner.policy.target
        states = []
        for _ in range(3):
            states.append({name: weight.clone() for name, weight in team.state_dict().items()})
            algorithm.training_step()
            assert not differing(target.state_dict(), states[0 if len(states) < 3 else 2])
        assert len(algorithm.replay) == 12
        (past,) = algorithm.replay.sample(1, np.random.default_rng(0))
        request = UpdateRequest("td", 5, 6, [past.key], [past._replace(rewards=3 * past.rewards)])
        rollout = learner.rules["td"].rollout(request, priors_only=False)
        assert np.array_equal(rollout.calls, past.calls)
        assert np.array_equal(rollout.rewards, 3 * past.rewards)
        assert learner.rules["td"].loss(request)[1].experiences == []


def test_the_td_target_is_the_value_of_the_next_study(few):
    settings = {"priors.epochs": 0, "episode_length": 3, "backbone.standardise": True}
    with open_algorithm(quick_recipe("classify", few, **settings)) as algorithm:
        learner, keys = learner_of(algorithm), algorithm.epoch_batches()[-1]
        assert [len(key.options["studies"]) for key in keys][-2:] == [3, 2]
        learner.policy.target.load_state_dict(learner.network.team.state_dict())
        rollout = learner.rules["td"].rollout(UpdateRequest("td", 0, 1, keys, [None] * len(keys)), priors_only=False)
        rows, values, next_values = (
            len(keys),
            rollout.q_values.amax(-1).detach(),
            learner.rules["td"].next_values(rollout),
        )
        torch.testing.assert_close(next_values[:rows], values[rows : 2 * rows])
        torch.testing.assert_close(next_values[rows : 2 * rows - 1], values[2 * rows :])
        assert next_values.all()  # Truncation bootstraps too.
