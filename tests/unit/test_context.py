"""The indication and the earlier report, and cross-validation's folds."""

import gzip

import layouts
import pytest

from thoraxrl.data.reading import read_dataset
from thoraxrl.data.sections import indication_of
from thoraxrl.data.settings import DataSettings
from thoraxrl.envs.report import ReportEnv
from thoraxrl.errors import UserError

REPORTS = [f"Report {name}." for name in "abcd"]


def context_of(path, role, **settings):
    return [study.context[role] for study in read_dataset(path, DataSettings(context=[role], **settings)).studies]


@pytest.mark.parametrize(
    ("dates", "earlier"),
    [
        (["2021-03-01", "2020-12-31", "2021-11-02", "2019-01-01"], "bda-"),
        (["2021/3/1", "20201231", "2021.11.2", "2019-01-01 00:00:00"], "bda-"),
        (["01/03/2021", "31.12.2020", "2/11/2021 1:05 PM", "2019-01-01"], "bda-"),
        (["3/1/2021", "12/31/2020", "2 Nov 2021", "January 1, 2019"], "bda-"),
        (["44256", "44196.5", "44502", "43466.0"], "bda-"),
        (["9", "2.0", "10", "0"], "bda-"),
        (["2021-03-01 09:00", "2021-03-01T08:59:59", "2021-03-01 09:00", "2021-03-02"], "b-bc"),
        (["2021-03-01", "2021-03-01 10:00", "", "N/A"], "----"),  # The first may have been in the evening.
        (["2021-03-01T09:00+01:00", "2021-03-01T08:30Z", "", ""], "-a--"),
    ],
)
def test_the_earlier_report_surely_came_before(table, dates, earlier):
    path = table(4, patient=["p"], StudyDate=dates, report=REPORTS)
    assert context_of(path, "earlier_report") == [f"Report {name}." * (name != "-") for name in earlier]


def test_another_patients_report_is_never_the_earlier(table):
    path = table(4, patient=["p", "q"], seen=["1", "2", "3", "4"], report=REPORTS)
    assert context_of(path, "earlier_report", columns={"date": "seen"}) == ["", "", *REPORTS[:2]]


@pytest.mark.parametrize(
    ("role", "columns", "cause"),
    [
        ("earlier_report", {"date": ["03/04/2021"]}, "the day cannot be told from the month"),
        ("earlier_report", {"date": ["14/03/21"]}, "'14/03/21' cannot be read"),
        ("earlier_report", {"date": ["2021-03-04", "2"]}, "mixes dates with visit numbers"),
        ("earlier_report", {}, "data.columns.date=NAME"),
        ("indication", {}, "data.columns.indication=NAME"),
    ],
)
def test_context_that_cannot_be_had_is_refused(table, role, columns, cause):
    with pytest.raises(UserError, match=cause):
        context_of(table(4, patient=["p"], report=REPORTS, **columns), role)


def test_columns_of_context_are_observed(table):
    path = table(4, report=REPORTS, **{"Reason for exam": ["\x1b[32mFièvre\u200b", "NaN"], "Prior report": ["Old."]})
    settings = DataSettings(context=["indication", "earlier_report"], test_fraction=0)
    env = ReportEnv(read_dataset(path, settings), image_size=16, text={"min_count": 1})
    observations = [env.reset(options=options)[0] for options in env.epoch()]
    assert {(each["indication"], each["earlier_report"]) for each in observations} == {("Fièvre", "Old."), ("", "Old.")}
    assert all(each in env.observation_space for each in observations)
    assert "indication" not in ReportEnv(path, image_size=16, text={"min_count": 1}).reset()[0]


@pytest.mark.parametrize(
    ("report", "indication"),
    [
        ("INDICATION:  ___F with\n cough\n \n COMPARISON: None.\n \n FINDINGS: Clear.", "___F with cough"),
        ("HISTORY: Fever.\n\nThe lungs are clear.", "Fever."),
        ("History: Fever. There is a small effusion.\nIMPRESSION: Effusion.", "Fever."),
        ("FINDINGS: Mass.\nIMPRESSION: Mass.\nClinical question: answered, there is a mass.", ""),
        ("The lungs are clear.", ""),
    ],
)
def test_the_indication_holds_nothing_that_was_seen(report, indication):
    assert indication_of(report) == indication


def test_mimic_is_ordered_by_its_dates_and_times(tmp_path):
    studies = {"51": "21800506,101500.5", "52": "21800506,93000.25", "53": "21790101,230000.0"}
    tables = {
        "split": ["dicom_id,study_id,subject_id,split"],
        "metadata": ["dicom_id,ViewPosition,StudyDate,StudyTime"],
    }
    for study, time in studies.items():
        layouts.image(tmp_path / f"files/p10/p101/s{study}/i{study}.jpg")
        (tmp_path / f"files/p10/p101/s{study}.txt").write_text(f"INDICATION: Why {study}.\n\nFINDINGS: Seen {study}.")
        tables["split"].append(f"i{study},{study},101,train")
        tables["metadata"].append(f"i{study},PA,{time}")
    for name, lines in tables.items():
        (tmp_path / f"mimic-cxr-2.0.0-{name}.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    assert context_of(tmp_path, "earlier_report") == ["Seen 52.", "Seen 53.", ""]
    assert context_of(tmp_path, "indication") == [f"Why {study}." for study in studies]


def test_each_patient_is_validated_in_one_fold_and_the_test_split_stays(table):
    path = table(40, patient=[f"p{n}" for n in range(20)], report=REPORTS)

    def patients(split, **settings):
        return {study.patient for study in read_dataset(path, DataSettings(**settings)).split(split)}

    folds = [{split: patients(split, fold=n, folds=3) for split in ("train", "validation", "test")} for n in range(3)]
    others = patients("train") | patients("validation")
    assert sorted(patient for fold in folds for patient in fold["validation"]) == sorted(others)
    assert all(fold["train"] == others - fold["validation"] and fold["test"] == patients("test") for fold in folds)
    with pytest.raises(UserError, match="from 0 to 4"):
        DataSettings.parse({"fold": 5})
