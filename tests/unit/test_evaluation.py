"""Controls, intervals, heat maps, predictions and the run page."""

import numpy as np
import pytest
from sklearn import metrics
from support import corpus

from thoraxrl.data.reading import read_dataset
from thoraxrl.data.references import make_reference, training_vocabulary
from thoraxrl.data.settings import TextSettings
from thoraxrl.metrics.bootstrap import interval, resample, shuffles
from thoraxrl.metrics.constant import best_constant_report
from thoraxrl.metrics.label_scores import LabelScores, Predictions
from thoraxrl.metrics.reports import score_reports
from thoraxrl.runs.logs import collapse_warnings


def test_label_scores_equal_scikit_learn_under_any_weights():
    random = np.random.default_rng(0)
    targets, weights = random.integers(-1, 2, (200, 2)), random.integers(3, size=200)
    targets[:, 1] = 0
    probabilities = (0.7 * random.random((200, 2)) + 0.2 * (targets > 0)).round(1)
    ours = LabelScores("ab", [Predictions(probabilities, probabilities > 0.5, -probabilities)], targets)(
        weights[None] * 1.0
    )
    known = targets[:, 0] >= 0
    truth, scores, weighted = targets[known, 0], probabilities[known, 0], {"sample_weight": weights[known]}
    theirs = {
        "auc": metrics.roc_auc_score(truth, scores, **weighted),
        "q_auc": metrics.roc_auc_score(truth, -scores, **weighted),
        "average_precision": metrics.average_precision_score(truth, scores, **weighted),
        "sensitivity": metrics.recall_score(truth, scores > 0.5, **weighted),
        "specificity": metrics.recall_score(truth, scores > 0.5, pos_label=0, **weighted),
        "f1": metrics.f1_score(truth, scores > 0.5, **weighted),
        "brier": metrics.brier_score_loss(truth, scores, **weighted),
    }
    assert {name: ours[f"a/{name}"][0] for name in theirs} == pytest.approx(theirs)
    assert np.isnan([ours[f"b/{name}"] for name in ("auc", "f1", "sensitivity")]).all()
    assert ours["mean_auc"] == ours["a/auc"]


def test_weighting_reports_is_repeating_them():
    pairs = [("a b c d e", "a b c d f"), ("a b", "a b c"), ("x y z a b", "x y a b")]
    written, wanted = ([pair[side].split() for pair in pairs] for side in (0, 1))
    weighted = score_reports(written, wanted)(np.array([[2.0, 0, 1]]))
    repeated = corpus(score_reports(*([side[0], side[0], side[2]] for side in (written, wanted))))
    assert all(weighted[name][0] == pytest.approx(repeated[name]) for name in ("bleu_2", "bleu_4", "meteor", "rouge_l"))


def test_intervals_resample_patients_and_shuffling_never_returns_a_patients_own_images():
    values = np.random.default_rng(0).normal(size=100).repeat(4)
    patients = [str(number // 4) for number in range(400)]
    low, high = interval(
        resample(patients, {"x": lambda weights: {"mean": weights @ values / weights.sum(1)}})["x"]["mean"]
    )
    assert high - low == pytest.approx(2 * 1.96 * values.std() / 100**0.5, rel=0.12)
    for permutation in shuffles(patients):
        assert sorted(permutation) == list(range(400))
        assert (permutation // 4 != np.arange(400) // 4).all()


def test_the_constant_report_is_a_strong_control(shared):
    dataset, text = read_dataset(shared / "iu-xray"), TextSettings(protocol="published")
    vocabulary = training_vocabulary(dataset, text)
    train, validation, test = (
        [make_reference(study.report, text, vocabulary).words for study in dataset.split(name)]
        for name in ("train", "validation", "test")
    )
    assert corpus(score_reports([best_constant_report(train, validation)] * len(test), test))["bleu_4"] >= 0.18


def test_collapse_is_warned_of():
    healthy = {
        "stage": "policy_gradient",
        "train": {"zero_advantage": 0.1, "cut_off": 0},
        "validation": {"distinct_reports": 40, "rouge_l": 0.4},
    }
    assert not list(collapse_warnings(healthy))
    for side, change in (
        ("validation", {"distinct_reports": 1}),
        ("train", {"zero_advantage": 1}),
        ("train", {"cut_off": 0.9}),
    ):
        assert len(list(collapse_warnings(healthy | {side: healthy[side] | change}))) == 1
