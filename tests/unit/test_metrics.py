"""Our metrics against the packages that define them."""

import json
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import SmoothingFunction
from nltk.translate.bleu_score import sentence_bleu as nltk_bleu
from nltk.translate.meteor_score import single_meteor_score
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from rouge_score.rouge_scorer import RougeScorer
from scipy.special import expit
from sklearn.metrics import f1_score, roc_auc_score
from support import ROOT, corpus

from benchmarks.nltk_wordnet import WORDNET, open_wordnet
from thoraxrl.data.tables import read_columns
from thoraxrl.metrics.calibration import Calibration
from thoraxrl.metrics.labels import auc_per_label, f1_per_label
from thoraxrl.metrics.reports import score_reports
from thoraxrl.metrics.synonyms import synonyms

WORDS = "the The heart hearts pump big large larger lung lungs is are be clear open no . , x-ray 1.5 feet foot"


def texts(least):
    words = st.sampled_from(WORDS.split())
    return st.lists(words, min_size=least, max_size=25) | st.lists(st.sampled_from("ab"), min_size=least, max_size=12)


corpora = st.lists(st.tuples(texts(0), texts(1)), min_size=1, max_size=6)


def scored(pairs):
    return score_reports(*zip(*pairs, strict=True))


@pytest.fixture(scope="module")
def wordnet(tmp_path_factory):
    if not WORDNET.is_dir():
        pytest.skip("Debian's wordnet-base is not installed")
    return open_wordnet(tmp_path_factory.mktemp("nltk"))


@given(corpora)
def test_bleu_rouge_and_cider_equal_pycocoevalcap(pairs):
    written, wanted = ({id: [" ".join(pair[side])] for id, pair in enumerate(pairs)} for side in (0, 1))
    ours = scored(pairs)
    bleu = Bleu(4).compute_score(wanted, written, verbose=0)[0]
    assert [corpus(ours)[f"bleu_{order}"] for order in (1, 2, 3, 4)] == pytest.approx(bleu, abs=1e-12)
    assert ours.each["rouge_l"] == pytest.approx(Rouge().compute_score(wanted, written)[1], abs=1e-12)
    assert ours.each["cider"] == pytest.approx(Cider().compute_score(wanted, written)[1], abs=1e-9)


@given(corpora)
def test_sentence_bleu_equals_nltk(pairs):
    theirs = [nltk_bleu([wanted], written, smoothing_function=SmoothingFunction().method1) for written, wanted in pairs]
    assert scored(pairs).each["sentence_bleu_4"] == pytest.approx(theirs, abs=1e-12)


def test_long_reports_equal_pycocoevalcap_too():
    random = np.random.default_rng(0)
    lengths = (61, 62, 63, 124, 125, 300)  # The common subsequence is counted 62 words at a time.
    pairs = [[random.choice([*"abcdef"], n).tolist() for n in each] for each in product(lengths, repeat=2)]
    written, wanted = ({n: [" ".join(pair[side])] for n, pair in enumerate(pairs)} for side in (0, 1))
    assert scored(pairs).each["rouge_l"] == pytest.approx(Rouge().compute_score(wanted, written)[1], abs=1e-12)


@given(corpora)
def test_f_measures_equal_rouge_score(pairs):
    scorer, ours = RougeScorer(["rouge1", "rouge2", "rougeL"]), scored(pairs).each
    theirs = [scorer.score(" ".join(wanted), " ".join(written)) for written, wanted in pairs]
    for name, own_name in (("rouge1", "rouge_1_f"), ("rouge2", "rouge_2_f"), ("rougeL", "rouge_l_f")):
        assert ours[own_name] == pytest.approx([each[name].fmeasure for each in theirs], abs=1e-12)


@given(corpora)
def test_meteor_equals_nltk(wordnet, pairs):
    theirs = [single_meteor_score(wanted, written, wordnet=wordnet) for written, wanted in pairs]
    assert scored(pairs).each["meteor"] == pytest.approx(theirs, abs=1e-12)


def test_meteor_equals_nltk_on_real_reports(wordnet, shared):
    reports = [row.cells[0].split() for row in read_columns(shared / "scoring" / "references.csv", ["report"])]
    pairs = list(pairwise(reports))
    theirs = [single_meteor_score(wanted, written, wordnet=wordnet) for written, wanted in pairs]
    assert scored(pairs).each["meteor"] == pytest.approx(theirs, abs=1e-12)


def test_the_synonym_table_is_wordnet(wordnet):
    lemmas = sorted(wordnet.all_lemma_names())[::150]
    for word in (*lemmas, *(lemma + ending for lemma in lemmas[::5] for ending in ("s", "ed", "er")), "geese", "best"):
        names = {lemma.name() for sense in wordnet.synsets(word) for lemma in sense.lemmas()}
        assert synonyms(word) == {name for name in names if "_" not in name and name == name.lower()}, word


def test_meteor_matches_synonyms_with_no_download():
    assert score_reports([["big"], ["big"]], [["great"], ["lung"]]).each["meteor"].tolist() == [0.5, 0]
    assert (ROOT / "thoraxrl" / "metrics" / "synonyms.txt.xz").stat().st_size < 2_000_000


def test_score_reproduces_the_published_figures(shared, cli):
    folder = shared / "scoring"
    ours = cli.json("score", folder / "predictions.csv", folder / "references.csv", "--as-is")
    for name, figure in json.loads((folder / "published.json").read_text()).items():
        if name != "METEOR":
            assert ours[name.lower()] == pytest.approx(figure, abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 5), st.sampled_from([-1, 0, 1])), min_size=1, max_size=30))
def test_auc_and_f1_equal_scikit_learn(rows):
    scores, targets = np.array(rows).T
    known = targets >= 0
    (auc,), (f1,) = (
        auc_per_label(scores[:, None], targets[:, None]),
        f1_per_label(scores[:, None] > 2, targets[:, None]),
    )
    assert auc == (pytest.approx(roc_auc_score(targets[known], scores[known])) if {0, 1} <= {*targets} else None)
    assert f1 == (pytest.approx(f1_score(targets[known], scores[known] > 2)) if 1 in targets else None)


def test_calibration_recovers_the_true_probabilities_and_the_best_f1():
    random = np.random.default_rng(0)
    logits = random.normal(0, 3, (4000, 3))
    truth = expit(0.5 * logits + [-2, 0, -50])
    targets = (random.random(truth.shape) < truth).astype(int)
    calibration = Calibration.fit(logits, targets)
    probabilities = calibration.probabilities(logits)
    assert np.abs(probabilities - truth).max() < 0.05
    best = max(f1_score(targets[:, 0], probabilities[:, 0] >= level) for level in np.linspace(0.05, 0.9, 18))
    assert f1_per_label(calibration.calls(probabilities), targets)[0] >= best
    assert not calibration.calls(probabilities)[:, 2].any()
