"""Under the cpu presets, what is stated and what is called are decided by what the environment pays."""

import json

import numpy as np
import pytest
import torch
from support import SMALL, history, learner_of

import thoraxrl
from thoraxrl.data.reading import read_dataset
from thoraxrl.runs.config import make_recipe
from thoraxrl.runs.training_run import open_algorithm

pytestmark = pytest.mark.xdist_group("steering")

SMALL_BACKBONE = SMALL | {"backbone.pretrained": False, "backbone.drop_stages": 0, "backbone.frozen": True}
NETWORK = {"width": 32, "heads": 2, "feed_forward": 32}
WRITER = SMALL_BACKBONE | {
    "writer": NETWORK | {"decoder_layers": 1},
    "text.max_tokens": 32,
    "cross_entropy.epochs": 1,
    "policy_gradient": {"epochs": 1, "samples": 2},
}
CLASSIFIER = SMALL_BACKBONE | {"classifier": NETWORK | {"layers": 1}, "td.epochs": 1}
DRAWN = ("Cardiomegaly", "Pleural Effusion", "Lung Lesion", "Pneumothorax")


def paying_only(term):
    return {"reward.weights": {"bleu_4": 0, "meteor": 0, "rouge_l": 0, "net_benefit": 0, term: 1}}


def validation_recalls(data, settings):
    """For each drawn finding: before the RL stage, and after one epoch of it."""

    def recalls(algorithm):
        records, _ = algorithm.predict_validation(with_callbacks=False)
        scores = algorithm.task.system(records)(np.ones((1, len(records))))
        return np.array([scores[f"{name}/recall"][0] for name in DRAWN])

    with open_algorithm(make_recipe("report", data, "cpu", set=settings)) as algorithm:
        while algorithm.stage == "cross_entropy":
            algorithm.train()
        before = recalls(algorithm)
        algorithm.train()
        return before, recalls(algorithm)


@pytest.fixture(scope="module")
def writer(many, tmp_path_factory):
    thoraxrl.train("report", many, out=(run := tmp_path_factory.mktemp("writer")), preset="cpu", set=WRITER)
    return run


@pytest.mark.parametrize("inherits", [False, True])
def test_a_reward_for_silence_silences_one_finding_within_an_epoch(many, writer, inherits):
    start = {"init_from.run": str(writer), "cross_entropy.epochs": 0} if inherits else {}
    before, after = validation_recalls(many, WRITER | paying_only("stand_ins:Silence") | start)
    assert (before > 0.3).all()
    assert after.tolist() == [0, *before[1:]]


def test_a_reward_for_recall_raises_it(many):
    # Findings that it sees clearly are recalled already.
    poor_sight = {"backbone.options": SMALL["backbone.options"] | {"embed_dim": 3, "num_heads": [1, 1]}}
    before, after = validation_recalls(many, WRITER | poor_sight | paying_only("stand_ins:Recall"))
    assert (after >= before).all()
    assert after.mean() > before.mean() + 0.1


def test_a_fixed_threshold_switches_the_steering_off(few):
    before, after = validation_recalls(
        few, WRITER | paying_only("stand_ins:Silence") | {"decoding.finding_threshold": 0.2}
    )
    assert after[0] == before[0] > 0


def test_a_writer_states_nothing_that_it_did_not_decide(many, writer):
    model, studies = thoraxrl.load(writer), read_dataset(many).split("test")[:20]
    reports = " ".join(model.predict(study.images)[0]["report"] for study in studies)
    assert "Mass." in reports
    assert not any(detail in reports for detail in ("rounded", "base"))


def test_evaluate_and_the_page_say_what_rl_added(writer):
    trained, page = history(writer), (writer / "report.html").read_text()
    stored = json.loads((writer / "model/model.json").read_text())["rl_gain"]
    assert "What RL added, on the validation split" in page
    scored = thoraxrl.evaluate(writer, split="validation")["rl_gain"]
    for name in ("finding_f1", "rouge_l"):
        before, after = (entry["validation"][name] for entry in trained)
        assert before != after
        for gain in (stored[name], scored[name]):
            assert [gain["before"], gain["after"], gain["value"]] == pytest.approx([before, after, after - before])
            assert gain["interval"][0] < gain["value"] < gain["interval"][1]
        assert stored[name]["interval"] == pytest.approx(scored[name]["interval"])


def test_without_an_rl_stage_evaluate_says_so(few, tmp_path, cli):
    thoraxrl.train("report", few, out=tmp_path, preset="cpu", set=WRITER | {"policy_gradient.epochs": 0})
    assert "What RL added cannot be told" in cli("evaluate", tmp_path).out
    assert "What RL added cannot be told" in (tmp_path / "report.html").read_text()


def test_without_a_grammar_a_report_that_departs_from_the_decisions_is_put_last(few):
    settings = WRITER | {"writer.whole_sentences": False, "cross_entropy.epochs": 0}
    with open_algorithm(make_recipe("report", few, "cpu", set=settings)) as algorithm:
        task, spec = algorithm.task, algorithm.spec
        infos, calls = learner_of(algorithm).envs.reset(algorithm.epoch_batches()[0][:2])[1], torch.eye(19)[1:3] > 0
    calls[1] = False
    written = task.reference_sequences(infos, spec, calls)
    assert not task.ungrounded(written, calls, spec).any()
    assert task.ungrounded(written, calls.flip(0), spec).all()


@torch.no_grad()
def test_samples_and_flips_that_share_a_pass_are_those_of_separate_passes(few):
    with open_algorithm(make_recipe("report", few, "cpu", set=WRITER | {"cross_entropy.epochs": 0})) as algorithm:
        rule, studies = learner_of(algorithm).rules["policy_gradient"], 5
        writer, observations = rule.network.eval(), rule.envs.reset(algorithm.epoch_batches()[0][:studies])[0]
        generators = [np.random.default_rng(seed) for seed in range(studies)]
        features = rule.module.features(rule.augmented_views(observations, generators), False)
    sayable = np.isin(writer.spec.findings, list(writer.spec.stated_as))
    probabilities = torch.from_numpy(np.random.default_rng(0).random((studies, len(sayable))) * 0.7 * sayable)
    calls, noise = writer.finding_classifier.decide(probabilities), rule.sampling_noise(generators)
    written, flips = rule.sample_with_flips(features, probabilities, noise, generators, [])
    alone = rule.sample(rule.encode(writer, features, calls), noise, calls, [])
    assert (written.first(noise.shape[1]).tokens == alone.tokens).all()
    assert calls.any() and sayable[flips].any() and len(set(features.counts)) > 1
    for number, flipped in enumerate(flips.T, start=noise.shape[1]):
        wanted = calls ^ torch.eye(len(sayable), dtype=torch.bool)[flipped]
        assert not algorithm.task.ungrounded(written, wanted, writer.spec.model_copy(update={"sentences": []}))[
            :, number
        ].any()


def trained_classifier(data, out, env=None, **changes):
    return thoraxrl.train("classify", data, out=out, preset="cpu", env=env, set=CLASSIFIER | changes)["validation"]


@pytest.mark.parametrize("frozen", [True, False])
def test_the_classifier_learns_the_same_when_training_shows_no_label(many, tmp_path, frozen):
    changes = {"backbone.frozen": frozen}
    scores = trained_classifier(many, tmp_path / "shown", **changes)
    assert scores["mean_auc"] == scores["q_mean_auc"] > 0.85
    assert trained_classifier(many, tmp_path / "hidden", "stand_ins:NoTrainingLabels", **changes) == scores
    gain = thoraxrl.evaluate(tmp_path / "shown")["rl_gain"]["mean_auc"]
    assert gain["before"] < 0.7
    assert gain["interval"][0] > 0.1


@pytest.mark.parametrize("probe_share", [0, 1])
def test_negated_rewards_turn_the_agents_and_the_probe_round(many, tmp_path, probe_share):
    changes = {"classifier.probe_share": probe_share, "td.epochs": 1 if probe_share else 3, "td.learning_rate": 3e-3}
    with open_algorithm(
        make_recipe("classify", many, "cpu", set=CLASSIFIER | changes | {"env.id": "stand_ins:NegatedRewards"})
    ) as algorithm:
        while not algorithm.finished:
            result = algorithm.train()
    assert result["validation"]["mean_auc"] < 0.3


def test_with_rl_off_the_q_head_learns_nothing(many, tmp_path):
    scores = trained_classifier(many, tmp_path, **{"td.td_weight": 0, "classifier.probe_share": 1})
    assert (scores["mean_auc"] > 0.85, scores["q_mean_auc"]) == (True, 0.5)


def test_rewards_decide_which_labels_are_called(many, tmp_path):
    trained_classifier(many, tmp_path, "stand_ins:Biased")
    never, costly, *_ = thoraxrl.evaluate(tmp_path, split="validation")["labels"].values()
    assert (never["sensitivity"], never["specificity"], costly["sensitivity"]) == (0, 1, 1)
