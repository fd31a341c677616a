"""GRPO's settings each do what they say, in real training."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from support import QUICK, differing, history, last_state, learner_of, quick_recipe, train_briefly

import thoraxrl
from thoraxrl.agents.writer import decoding
from thoraxrl.runs.training_run import open_algorithm

GRPO = {"algorithm": "grpo", "learning_rate": 3e-3, "epochs": 2, "batch_size": 4}
SHORT = {"cross_entropy.epochs": 1, "data.limit": 12, "text.max_tokens": 8}
GROUNDED = {"writer": {"calls_findings": True, "grounded": True, "whole_sentences": True}}


def last_epoch(data, **stage):
    with open_algorithm(quick_recipe("report", data, **SHORT, policy_gradient=GRPO | stage)) as run:
        return [run.train() for _ in range(3)][-1]["train"]


def test_the_penalty_the_bonus_and_the_clip_each_have_their_effect(few):
    plain = last_epoch(few, beta=0)
    assert plain["clipped"] == 0 < last_epoch(few, num_iterations=2, epsilon=0.02)["clipped"]
    assert 0 < last_epoch(few, beta=5)["kl"] < plain["kl"] / 2
    assert last_epoch(few, beta=0, entropy_coef=1)["entropy"] > plain["entropy"] + 0.05
    assert {f"rewards/{term}" for term in ("bleu_4", "meteor", "rouge_l")} < plain.keys()


@pytest.mark.parametrize("changes", [{}, GROUNDED])
def test_the_loss_has_the_log_probabilities_that_were_sampled_from(few, changes):
    stage = GRPO | {"temperature": 0.6, "top_p": 0.8, "batch_size": 2}
    fixed = {"cross_entropy.epochs": 0, "decoding.finding_threshold": 0.5}
    drawn, draw = [], decoding._draw

    def spy(logits, *noise):
        tokens = draw(logits, *noise)
        drawn.extend(logits.log_softmax(-1).gather(1, tokens[:, None])[:, 0].tolist())
        return tokens

    with open_algorithm(quick_recipe("report", few, **fixed, **changes, policy_gradient=stage)) as algorithm:
        rule = learner_of(algorithm).rules["policy_gradient"]
        with patch.object(decoding, "_draw", spy), patch.object(rule, "loss_of", wraps=rule.loss_of) as loss_of:
            algorithm.training_step()
    group = loss_of.call_args.args[0]
    drawn += [0] * (len(group.old_log_probabilities) - len(group.choices))  # A grammar leaves no choice of these.
    assert sorted(group.old_log_probabilities.tolist()) == pytest.approx(sorted(drawn), abs=1e-4)
    assert group.reference_log_probabilities.tolist() == pytest.approx(group.old_log_probabilities.tolist(), abs=1e-5)
    assert min(drawn) < -0.5


@pytest.mark.parametrize(
    ("task", "changes"),
    [
        (
            "report",
            GROUNDED | {"policy_gradient": {"algorithm": "grpo", "num_iterations": 2, "cross_entropy_weight": 0.1}},
        ),
        ("classify", {"env.id": "stand_ins:MostlyIgnored"}),
    ],
)
def test_accumulated_gradients_are_those_of_the_whole_batch(few, task, changes):
    def trained(size):
        stages = quick_recipe(task, few).STAGES
        sizes = {f"{stage}.{key}": n for stage in stages for key, n in (("epochs", 1), ("micro_batch_size", size))}
        with open_algorithm(quick_recipe(task, few, **changes, **sizes)) as algorithm:
            reset = patch.object(learner_of(algorithm).envs, "reset", wraps=learner_of(algorithm).envs.reset)
            with reset as resets:
                results = [algorithm.train()["train"] for _ in stages]
            return results, algorithm.current_weights(), np.median([len(c.args[0]) for c in resets.call_args_list])

    (whole, weights, at_once), (parts, accumulated, fewer) = trained(None), trained(6)
    assert fewer <= 6 < at_once
    assert parts == [pytest.approx(each, abs=1e-4) for each in whole]
    torch.testing.assert_close(accumulated, weights, atol=2e-4, rtol=1e-3)


def test_grpo_resumes_with_the_reference_that_it_started_from(few, tmp_path):
    settings = QUICK["report"] | SHORT | {"policy_gradient": GRPO | {"beta": 1}, "checkpoints.every_seconds": 0}

    def stop(entry):
        if entry["stage"] == "policy_gradient":
            raise KeyboardInterrupt

    thoraxrl.train("report", few, out=tmp_path / "whole", preset="tiny", set=settings)
    with pytest.raises(KeyboardInterrupt):
        thoraxrl.train("report", few, out=tmp_path / "cut", preset="tiny", set=settings, callbacks=[stop])
    thoraxrl.train("report", out=tmp_path / "cut", resume=True)
    assert history(tmp_path / "cut") == history(tmp_path / "whole")
    assert not differing(last_state(tmp_path / "cut"), last_state(tmp_path / "whole"))


def test_a_stage_that_has_stalled_ends_early_and_stays_ended(few, tmp_path):
    stalled = {"cross_entropy": {"epochs": 9, "patience": 2, "learning_rate": 1e-12}, "policy_gradient.epochs": 1}
    train_briefly("report", few, tmp_path, **stalled)
    thoraxrl.train("report", out=tmp_path, resume=True)
    assert [entry["stage"] for entry in history(tmp_path)] == [*["cross_entropy"] * 3, "policy_gradient"]
