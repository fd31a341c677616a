"""`score`, on other systems' answers."""

import layouts
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import thoraxrl
from thoraxrl.data.phantoms import FINDINGS, describe

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.random((60, 2)) < 0.4
PROBABILITIES = (0.3 * TRUTH + 0.7 * RANDOM.random(TRUTH.shape)).round(2)


@pytest.fixture
def ours(tmp_path):
    rows = [[f"s{n}", *row, 0.5] for n, row in enumerate(PROBABILITIES)]
    return layouts.table(tmp_path / "ours.csv", [["id", "Mass", "Pleural Effusion", "Hernia"], *rows[::-1]])


@pytest.mark.parametrize("listed", [False, True])
def test_a_table_of_probabilities_gets_auc_with_intervals_and_controls(cli, ours, tmp_path, listed):
    names = np.array(["mass", "Effusion"])
    cells = [["|".join(names[row]) or "No Finding"] for row in TRUTH] if listed else TRUTH.astype(int).tolist()
    rows = [[f"s{n}", n // 2, *row] for n, row in enumerate(cells)]
    truth = layouts.table(
        tmp_path / "true.csv", [["Study ID", "Patient ID", *(["labels"] if listed else names)], *rows]
    )
    result = cli.json("score", ours, truth, "--metric=stand_ins:first_auc")
    assert result["mean_auc"] == pytest.approx(roc_auc_score(TRUTH, PROBABILITIES))
    assert result["intervals"]["mean_auc"][0] < result["mean_auc"] < result["intervals"]["mean_auc"][1]
    assert result["intervals"]["stand_ins:first_auc"] == pytest.approx(result["labels"]["Mass"]["auc_interval"])
    assert [each["mean_auc"] for each in result["controls"].values()] == pytest.approx([0.5, 0.5], abs=0.05)
    assert (result["patients"], result["labels_not_in_data"], result["image_mattered"]) == (30, ["Hernia"], True)
    assert "q_mean_auc" not in result and "The image mattered" in cli("score", ours, truth).out


@pytest.mark.parametrize(
    ("answers", "truth", "cause"),
    [
        ("id,Mass\na,3.2", "id,Mass\na,1", "line 2: '3.2' under Mass is no probability"),
        ("id,Mass\na,", "id,Mass\na,1", "is no probability"),
        ("id,Mass\na,0.2", "id,Mass\na,0.7", "'0.7' under Mass is not 1, 0 or -1"),
        ("id,Mass\na,0.2", "id,Mass\na,1\nb,0", "no row for these ids of the other table: b"),
        ("id,Mass\na,0.2\na,0.3", "id,Mass\na,1", "used twice"),
        ("id,Mass\na,0.2", "id,Edema\na,1", "none that is named as a label"),
    ],
)
def test_a_mistake_in_either_table_is_named(cli, tmp_path, answers, truth, cause):
    (tmp_path / "ours.csv").write_text(answers), (tmp_path / "true.csv").write_text(truth)
    assert cause in cli.refusal("score", tmp_path / "ours.csv", tmp_path / "true.csv")


def test_reports_get_findings_intervals_and_controls(tmp_path):
    references = [describe([name for name in FINDINGS if RANDOM.random() < 0.4]) for _ in range(40)]
    for name, reports in {"true": references, "same": [references[0]] * 40}.items():
        (tmp_path / f"{name}.txt").write_text("\n".join(reports))
    metrics = ["stand_ins:lengths", "stand_ins:mean_length"]
    perfect, same = (
        thoraxrl.score(tmp_path / f"{n}.txt", tmp_path / "true.txt", metrics=metrics) for n in ("true", "same")
    )
    assert (perfect["finding_f1"], perfect["intervals"]["finding_f1"], perfect["image_mattered"]) == (1, [1, 1], True)
    assert all(control["finding_f1"] < 0.7 for control in perfect["controls"].values())
    assert same["controls"]["shuffled"]["bleu_4"] == pytest.approx(same["bleu_4"]) and not same["image_mattered"]
    # One is averaged under each resample's weights, and the other is computed again on each resample.
    assert perfect[metrics[0]] == pytest.approx(np.mean(list(map(len, references))))
    assert perfect["intervals"][metrics[0]] == pytest.approx(perfect["intervals"][metrics[1]])
    assert perfect["controls"]["constant"][metrics[0]] == pytest.approx(len(perfect["constant_report"]))
