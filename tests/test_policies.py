"""The update rules, piece by piece."""

from unittest.mock import patch

import numpy as np
import pytest
import ray
import torch
from ray.rllib.algorithms.algorithm import Algorithm
from support import differing, quick_recipe

from thoraxrl.agents.views import Views
from thoraxrl.policies.classify.exploration import choose_calls, epsilon_at
from thoraxrl.policies.classify.losses import asymmetric_loss, temporal_difference_loss
from thoraxrl.policies.learner import UpdateRequest
from thoraxrl.policies.report.losses import advantages, normalise_advantages
from thoraxrl.recipes.settings import AugmentSettings
from thoraxrl.runs.training_run import open_algorithm
from thoraxrl.tasks.augment import augment


def learner_of(algorithm):
    return algorithm.learner_group.first(lambda learner: learner)


def count_backbone_images(learner):
    seen, model = [], learner.network.backbone.model
    forward = model.forward_features
    model.forward_features = lambda pixels: seen.append(len(pixels)) or forward(pixels)
    return seen


def test_advantages():
    rewards = np.array([[1.0, 2.0, 6.0]])
    assert advantages(rewards, "greedy").tolist() == [[-5, -4]]
    assert advantages(rewards, "leave_one_out").tolist() == [[-3, -1.5, 4.5]]
    assert normalise_advantages(np.array([[-50.0, 50], [-1, 1], [0, 0]])) == pytest.approx(
        np.array([[-1, 1], [-1, 1], [0, 0]]), abs=0.01
    )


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


@pytest.mark.parametrize("task", ["report", "classify"])
def test_it_is_an_rllib_algorithm_and_one_learner_starts_no_cluster(few, task):
    with patch.object(ray, "init", side_effect=AssertionError), open_algorithm(quick_recipe(task, few)) as algorithm:
        assert isinstance(algorithm, Algorithm)
        assert algorithm.train()["training_iteration"] == 1
        learner = learner_of(algorithm)
        views = Views(torch.zeros(2, 32, 32), [1, 1])
        assert len(learner.policy.forward_inference({"views": views})["actions"]) == 2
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
        work = UpdateRequest("policy_gradient", 0, 1, keys, [None] * len(keys))
        assert learner.rollout(work).outputs["logits"].equal(learner.rollout(work).outputs["logits"])
        work = work._replace(stage="cross_entropy")
        assert not learner.rollout(work).outputs["logits"].equal(learner.rollout(work).outputs["logits"])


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
        rollout = learner.rollout(UpdateRequest("td", 5, 6, [past.key], [past._replace(rewards=3 * past.rewards)]))
        assert np.array_equal(rollout.batch["calls"], past.calls)
        assert np.array_equal(rollout.batch["rewards"], 3 * past.rewards)
        assert rollout.experiences == []


def test_the_td_target_is_the_value_of_the_next_study(few):
    with open_algorithm(quick_recipe("classify", few, **{"priors.epochs": 0, "episode_length": 3})) as algorithm:
        learner, keys = learner_of(algorithm), algorithm.epoch_batches()[-1]
        assert [len(key.options["studies"]) for key in keys][-2:] == [3, 2]
        rollout = learner.rollout(UpdateRequest("td", 0, 1, keys, [None] * len(keys)))
        rows, values = len(keys), rollout.outputs["q_values"].amax(-1).detach()
        torch.testing.assert_close(rollout.batch["next_values"][:rows], values[rows : 2 * rows])
        torch.testing.assert_close(rollout.batch["next_values"][rows : 2 * rows - 1], values[2 * rows :])
        assert rollout.batch["next_values"].all()  # Truncation bootstraps too.
