"""The reinforcement learning is not decoration."""

import shutil

import numpy as np
import pytest
from support import QUICK, SMALL, annotation_of, quick_recipe

import thoraxrl
from thoraxrl.data.phantoms import FINDINGS
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.text import tokenise
from thoraxrl.runs.training_run import open_algorithm

TD_ALONE = {**SMALL, "priors.epochs": 0, "td.supervised_weight": 0, "select_by": "q_mean_auc"}


def test_td_alone_learns_the_phantoms(many, tmp_path):
    thoraxrl.train("classify", many, out=tmp_path, preset="tiny", set=TD_ALONE)
    scores = thoraxrl.evaluate(tmp_path)["metrics"]
    assert scores["q_mean_auc"] > 0.9
    assert scores["mean_auc"] == scores["q_mean_auc"]  # It predicts from the head that it trained.


def test_negated_rewards_teach_the_opposite(many):
    with open_algorithm(
        quick_recipe("classify", many, **TD_ALONE, **{"env.id": "stand_ins:NegatedRewards"})
    ) as algorithm:
        while not algorithm.finished:
            result = algorithm.train()
    assert result["validation"]["q_mean_auc"] < 0.3


@pytest.mark.parametrize("baseline", ["greedy", "leave_one_out"])
@pytest.mark.parametrize(("env", "moves"), [("stand_ins:ConstantReward", False), (None, True)])
def test_a_constant_reward_gives_zero_policy_gradient(few, baseline, env, moves):
    changes = {"env.id": env, "cross_entropy.epochs": 0, "policy_gradient.baseline": baseline}
    with open_algorithm(quick_recipe("report", few, **changes)) as algorithm:
        algorithm.training_step()
        gradients = algorithm.learner_group.first(lambda learner: [each.grad for each in learner.network.parameters()])
    assert any(gradient.any() for gradient in gradients) == moves


def test_a_reward_for_one_word_raises_its_frequency(few):
    def frequency(word):
        reward = {"weights": {"bleu_4": 0, "meteor": 0, "rouge_l": 0, "stand_ins:WordReward": 1}}
        reward["options"] = {"stand_ins:WordReward": {"word": word}}
        stage = {"epochs": 5, "learning_rate": 3e-3}
        with open_algorithm(quick_recipe("report", few, reward=reward, policy_gradient=stage)) as algorithm:
            results = [algorithm.train() for _ in range(7)]
        return results[2]["train"]["reward"], results[-1]["train"]["reward"]

    for word in ("mass", "sharp"):
        before, after = frequency(word)
        assert after > 5 * before > 0


@pytest.mark.xdist_group("learnt")
def test_the_writer_names_what_is_in_the_image_and_not_when_images_are_shuffled(demo, learnt, tmp_path):
    many = learnt["data"]
    writer, studies = thoraxrl.load(learnt["report"]), read_dataset(many).split("test")
    drawn = np.array([[name in study.labels for name in FINDINGS] for study in studies])

    def f1(shown):
        reports = [writer.predict(study.images)[0]["report"] for study in shown]
        named = np.array([[text.present in report for text in FINDINGS.values()] for report in reports])
        return (2 * (named & drawn).sum(0) / (named.sum(0) + drawn.sum(0))).mean()

    assert f1(studies) > 0.85
    assert f1([*studies[1:], studies[0]]) < 0.5

    # The same through the data set, so that a label or a report that reached the writer by another way would show.
    shuffled = shutil.copytree(many, tmp_path / "shuffled")
    with annotation_of(shuffled) as annotation:
        images = [entry["image_path"] for entry in annotation["test"]]
        for entry, others in zip(annotation["test"], [*images[1:], images[0]], strict=True):
            entry["image_path"] = others
    run = shutil.copytree(learnt["report"], tmp_path / "run")
    own, other = demo.result["report"], thoraxrl.evaluate(run, shuffled)
    assert (own["image_mattered"], other["image_mattered"]) == (True, False)
    assert other["metrics"]["finding_f1"] < 0.5 < own["metrics"]["finding_f1"]


def test_training_never_touches_the_test_split(own, runs, tmp_path):
    with annotation_of(own) as annotation:
        for entry in annotation["test"]:
            entry["report"] = "Leaked leaked leaked words."
            for name in entry["image_path"]:
                (own / "images" / name).write_text("not an image")
    for task, run in runs.items():
        thoraxrl.train(task, own, out=tmp_path / task, preset="tiny", set=QUICK[task])
        for file in ("model/model.safetensors", "model/model.json"):
            assert (tmp_path / task / file).read_bytes() == (run / file).read_bytes()
    assert tokenise("Leaked")[0] not in (tmp_path / "report/model/model.json").read_text()
