"""The papers' experiments, and the capabilities behind them."""

import numpy as np

from thoraxrl.data.reading import read_dataset
from thoraxrl.data.settings import DataSettings
from thoraxrl.metrics.few_shot import draw_episode, episode_accuracy


def test_parts_shares_and_unseen_labels(nih):
    def patients(split="train", **settings):
        return {study.patient: study for study in read_dataset(nih, DataSettings(**settings)).split(split)}

    whole, young, old = patients(), patients(part=(0, 0.5)), patients(part=(0.5, 1))
    assert sorted([*young, *old]) == sorted(whole)
    assert max(study.age for study in young.values()) <= min(study.age for study in old.values())
    assert len(patients(part=(0.5, 1), replay_fraction=0.5).keys() & young.keys()) == 15
    assert patients(train_fraction=0.2).keys() < patients(train_fraction=0.6).keys() < whole.keys()
    assert patients("test", train_fraction=0.2) == patients("test") == patients("test", unseen=["mass"])
    assert whole.keys() - patients(unseen=["mass"]).keys() == {name for name, s in whole.items() if "Mass" in s.labels}


def test_few_shot_episodes_share_no_patient_and_use_both_distances():
    random, patients = np.random.default_rng(0), np.arange(120) % 50
    episode = draw_episode([np.arange(60), np.arange(60, 120)], patients, 5, random)
    assert len(set(patients[np.concatenate(episode)])) == 30
    features = np.array([[1.0, 0], [9, 1], [8, 8], [7, 8]])
    assert episode_accuracy(features, [np.array([0, 1]), np.array([2, 3])], 1) == {"euclidean": 0.5, "cosine": 1}
