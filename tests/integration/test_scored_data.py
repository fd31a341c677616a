"""`evaluate` scores what it was asked to, and says what that was. No setting is changed without a word."""

import json
import shutil
from pathlib import Path

import layouts
import numpy as np
import pytest
from support import annotation_of, history, train_briefly

import thoraxrl
from thoraxrl.errors import TrainingError
from thoraxrl.metrics.calibration import Calibration


def described(run):
    return json.loads((run / "model/model.json").read_text())


@pytest.fixture(scope="module")
def limited(few, tmp_path_factory):
    train_briefly("classify", few, run := tmp_path_factory.mktemp("limited"), **{"data.limit": 6})
    return run


def test_the_limit_of_training_holds_for_its_own_data_alone(limited, own, strangers, tmp_path):
    for data in (None, own):
        result = thoraxrl.evaluate(limited, data)
        assert (result["studies"], Path(result["folder"]).name) == (6, "test")
        assert any("data.limit is 6" in warning for warning in result["warnings"])
    table = layouts.own_table(tmp_path / "other", strangers, split=["train"] * 20 + ["test"] * 40)
    assert thoraxrl.evaluate(limited, table)["studies"] == 40
    assert thoraxrl.evaluate(limited, set={"data.path": str(table)})["studies"] == 40
    assert thoraxrl.evaluate(limited, table, set={"data.limit": 9})["studies"] == 9


@pytest.mark.parametrize("task", ["report", "classify"])
def test_a_table_with_no_splits_is_scored_whole(runs, strangers, tmp_path, task):
    table = layouts.own_table(tmp_path, strangers[:20])
    assert thoraxrl.evaluate(runs[task], table)["studies"] == 20
    assert thoraxrl.evaluate(runs[task], table, set={"data.test_fraction": 0.25})["studies"] == 5


def test_another_table_with_the_same_ids_is_not_taken_for_the_runs_own(strangers, tmp_path):
    train_briefly("classify", layouts.own_table(tmp_path / "own", strangers[:30]), tmp_path / "run")
    moved = shutil.copytree(tmp_path / "own", tmp_path / "moved")
    assert thoraxrl.evaluate(tmp_path / "run", moved)["studies"] == 6
    assert thoraxrl.evaluate(tmp_path / "run", layouts.own_table(tmp_path / "new", strangers[30:]))["studies"] == 30
    layouts.own_table(tmp_path / "own", strangers[30:50])
    assert any("has changed since training" in each for each in thoraxrl.evaluate(tmp_path / "run")["warnings"])


def test_results_name_their_data_and_settings_and_are_kept_apart(cli, runs, strangers, tmp_path):
    run = shutil.copytree(runs["classify"], tmp_path / "run")
    tables = [layouts.own_table(tmp_path / name, strangers[at : at + 8]) for name, at in (("one", 0), ("other", 8))]
    results = [cli.json("evaluate", run)]
    page = (run / "report.html").read_text()
    results += [cli.json("evaluate", run, table) for table in tables]
    results.append(cli.json("evaluate", run, tables[0], "--set=uncertain=positive"))
    assert [result["data"] for result in results[1:]] == [*map(str, tables), str(tables[0])]
    assert [result["set"] for result in results[2:]] == [{}, {"uncertain": "positive"}]
    for result in results:
        assert json.loads(Path(result["folder"], "scores.json").read_text()) == result
        assert result["data"] in Path(result["folder"], "report.html").read_text()
    assert (run / "report.html").read_text() == page
    title = f'8 studies of the test split of {tables[0]}, with --set uncertain="positive"'
    assert title in cli("evaluate", run, tables[0], "--set=uncertain=positive").out


def test_scores_that_cannot_be_saved_are_still_printed(cli, runs, tmp_path):
    run = shutil.copytree(runs["classify"], tmp_path / "run", ignore=shutil.ignore_patterns("evaluation"))
    (run / "evaluation").touch()  # Permissions would not stop root.
    printed = cli("evaluate", run)
    assert "mean_auc" in printed.out
    assert "could not be saved" in printed.err
    assert cli.json("evaluate", run)["folder"] is None


def test_compare_does_not_take_runs_on_other_data_for_seeds(limited, few, strangers, tmp_path):
    train_briefly("classify", few, tmp_path / "run", **{"data.limit": 6, "data.train_fraction": 0.5})
    table = layouts.own_table(tmp_path / "other", strangers[:8])
    assert len(thoraxrl.compare([limited, tmp_path / "run"], table)["rows"]) == 2


def test_the_length_of_reports_is_fitted_to_the_data(runs, own, tmp_path):
    with annotation_of(own) as annotation:
        annotation["train"][0]["report"] = "The upper lungs are clear. " * 15
    assert train_briefly("report", own, tmp_path / "fitted", **{"text.max_tokens": None})["warnings"] == []
    later = {"cross_entropy.epochs": 1, "policy_gradient.epochs": 0}
    thoraxrl.train("report", own, out=tmp_path / "later", init_from=runs["report"], set=later)
    for run in ("fitted", "later"):
        assert described(tmp_path / run)["preprocessing"]["text"]["max_tokens"] == 91
    (warning,) = train_briefly("report", own, tmp_path / "cut", **{"text.max_tokens": 60})["warnings"]
    assert "1 of the 35 training reports are cut short. The longest has 91" in warning


def test_whole_sentences_says_when_it_has_no_effect(own, tmp_path, capsys):
    with annotation_of(own) as annotation:
        for number, entry in enumerate(annotation["train"]):
            entry["report"] = f"The lungs are clear since day {number}."
    (warning,) = train_briefly("report", own, tmp_path / "run", **{"writer.whole_sentences": True})["warnings"]
    assert "writer.whole_sentences has no effect" in warning
    assert warning in capsys.readouterr().err
    assert warning in thoraxrl.evaluate(tmp_path / "run")["warnings"]


def test_a_label_that_validation_lacks_is_called_above_all_of_it_unless_training_lacks_it_too(own, tmp_path):
    with annotation_of(own) as annotation:
        for entry in annotation["val"]:
            entry["finding_labels"] = [name for name in entry["finding_labels"] if name != "Mass"]
        annotation["test"][0]["finding_labels"].append("Hernia")
    above, never = train_briefly("classify", own, tmp_path / "run")["warnings"]
    assert above.endswith("called only above every validation study's score: Mass.")
    assert never.endswith("never called: Hernia.")
    stored = described(tmp_path / "run")
    thresholds = dict(zip(stored["labels"], stored["thresholds"], strict=True))
    thoraxrl.evaluate(tmp_path / "run", split="validation")
    rows = np.genfromtxt(tmp_path / "run/evaluation/validation/predictions.csv", delimiter=",", names=True)
    assert thresholds["Mass"] == pytest.approx(rows["Mass"].max(), abs=1e-5)
    assert thresholds["Hernia"] == 1
    calibration = Calibration.fit(scores := np.linspace(-1, 1, 9)[:, None], np.zeros((9, 1)))
    assert calibration.calls(calibration.probabilities(scores + 0.1))[:, 0].tolist() == [False] * 8 + [True]


def test_a_nan_reward_in_validation_stops_the_run_and_picks_no_model(few, tmp_path):
    with pytest.raises(TrainingError, match=r"NanInValidation.*gave a reward that is not finite"):
        train_briefly("report", few, tmp_path, **{"env.id": "stand_ins:NanInValidation"})
    assert not (tmp_path / "model").exists()


def test_the_model_can_be_picked_from_the_last_stage_alone(few, tmp_path):
    harmful = {"cross_entropy.epochs": 8, "policy_gradient": {"epochs": 1, "learning_rate": 0.5, "warmup": 0}}
    for choice, stage in (("all", "cross_entropy"), ("last_stage", "policy_gradient")):
        assert train_briefly("report", few, tmp_path / choice, **harmful, select_from=choice)["stage"] == stage
    assert history(tmp_path / "all") == history(tmp_path / "last_stage")
