"""What a user's table means: its labels, its reports, their language and its encoding."""

import json

import layouts
import numpy as np
import pytest
from layouts import read
from PIL import Image
from support import history, train_briefly

import thoraxrl
from thoraxrl.errors import UserError


def test_french_reports_train_a_writer_and_give_no_findings(table, tmp_path):
    path = table(24, report=["Pas de pneumothorax. Cardiom\u00e9galie.", "Pas de pneumothorax. Silhouette normale."])
    with pytest.raises(UserError, match=r"has no labels, and 100% of the reports are in a language"):
        train_briefly("classify", path, tmp_path / "classify")
    for changes in ({"select_by": "finding_f1"}, {"reward.weights.findings": 1, "policy_gradient.epochs": 1}):
        with pytest.raises(UserError, match="cannot be used: 100% of the reports"):
            train_briefly("report", path, tmp_path / "refused", **changes)
    with pytest.raises(UserError, match="reads only English"):
        thoraxrl.label(path)
    run, as_in_presets = tmp_path / "run", {"writer.calls_findings": True, "writer.whole_sentences": True}
    assert "No findings are learnt" in " ".join(train_briefly("report", path, run, **as_in_presets)["warnings"])
    assert history(run)[-1]["validation"]["finding_f1"] is None
    scores = thoraxrl.evaluate(run)
    assert (scores["metrics"]["finding_f1"], scores["labels"]["Pneumothorax"]["positives"]) == (None, 0)
    assert thoraxrl.predict(run, tmp_path / "0.png", any_image=True)[0]["report"].count("pneumothorax") == 1


def test_dose_reports_are_passed_over_and_counted(cli, runs, strangers, tmp_path):
    for n in range(3):
        pixels, study = np.asarray(Image.open(strangers[n])), {"AccessionNumber": f"A{n}", "StudyInstanceUID": f"1.{n}"}
        layouts.dicom(tmp_path / f"{n}/image.dcm", pixels, **study)
        layouts.dicom(tmp_path / f"{n}/dose", None, **study)
    layouts.dicom(tmp_path / "0/sheet.dcm", pixels, SeriesDescription="Dose Report", **study)
    layouts.table(tmp_path / "reports.csv", [["accession", "report"], *([f"A{n}", "Clear."] for n in range(3))])
    found = thoraxrl.inspect(tmp_path)
    assert (found["images"], found["problems"], list(found["skipped"].values())) == (3, [], [4])
    listed = layouts.table(tmp_path / "files.tsv", [["path"], ["0/image.dcm"], ["0/dose"]])
    assert (len(read(listed).studies), list(read(listed).gaps.values())) == (1, [1])
    printed = cli("predict", runs["classify"], tmp_path, "--json")
    assert (len(json.loads(printed.out)), "Left out: 4 DICOM" in printed.err) == (3, True)
    assert "only DICOM files that are no images" in cli.refusal("predict", runs["classify"], tmp_path / "0/dose")
