"""The public data sets as they unpack, and a user's own table."""

import json

import layouts
import numpy as np
from layouts import HEADER, ROWS, read
from support import QUICK

import thoraxrl


def test_mimic(tmp_path):
    dataset = read(layouts.mimic(tmp_path))
    assert (len(dataset.split("train", "labels")), len(dataset.split("train", "report"))) == (4, 3)
    assert dataset.gaps == {"reports with no findings": 1}
    (study,) = dataset.split("test")
    assert (study.report, study.labels, study.view) == ("The heart is enlarged.", {"Cardiomegaly": 1}, "PA")
    assert read(tmp_path, sections="both").split("test")[0].report == "The heart is enlarged. Cardiomegaly."


def test_every_problem_is_listed_and_stops_training_unless_it_is_skipped(cli, folder):
    (folder / "broken.png").write_bytes((folder / ROWS[0][1]).read_bytes()[:200])
    for name in ("a", "b", "c", "d"):
        layouts.image(folder / f"{name}.png")
    extra = [
        ("missing", "Text.", "0"),
        ("a", " ", "0"),
        ("b", "Text.", "maybe"),
        ("c", "word " * 6000, "0"),
        ("broken", "Text.", "0"),
    ]
    rows = [
        HEADER,
        *ROWS,
        *([f"9{n}", f"{name}.png", text, mass, "0", "train"] for n, (name, text, mass) in enumerate(extra)),
    ]
    table = layouts.table(folder / "own.csv", [*rows, *[["99", "d.png", "Text.", "0", "0", "train"]] * 2])
    causes = [
        "line 18: image 'missing.png'",
        "line 19: the report is empty",
        "line 20: 'maybe' under Mass",
        "line 21: the report has more than",
        "line 23: an image is listed twice",
        "broken.png cannot be read",
    ]
    problems = cli.json("inspect", table)["problems"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))
    assert "line 18" in cli.refusal("train", "report", table, "--out", folder / "run", "--preset=tiny")
    thoraxrl.train(
        "report", table, out=folder / "run", preset="tiny", set=QUICK["report"] | {"data.skip_problems": True}
    )
    assert thoraxrl.evaluate(folder / "run", split="train")["studies"] == 8 + 1


def test_dicoms_join_a_table_and_no_identifier_reaches_any_output(cli, tmp_path):
    random, rows = np.random.default_rng(0), [["Accession Number", "Report"]]
    for number in range(14):
        uid, identity = f"1.2.3.999888{number}", {"PatientID": f"SECRET{number // 2}", "PatientName": "SECRET^Name"}
        for view in ("LL", "PA"):
            pixels = random.integers(256, size=(40, 40), dtype=np.uint8)
            header = {"AccessionNumber": f"00777666{number:02}", "StudyInstanceUID": uid, "ViewPosition": view}
            layouts.dicom(tmp_path / "export" / str(number) / view, pixels, **header, **identity)
        rows += [[f"777666{number:02}", "The heart is enlarged." if number % 2 else "No effusion."]] * (number < 13)
    dataset = read(layouts.table(tmp_path / "export/reports.csv", rows))
    assert (len(dataset.studies), len({study.patient for study in dataset.studies})) == (13, 7)
    assert dataset.gaps == {"DICOM studies with no row in the table": 1}
    assert all(study.images[0].endswith("PA") for study in dataset.studies)
    printed = ""
    for task, quick in QUICK.items():  # The classifier takes its labels from the reports.
        thoraxrl.train(task, tmp_path / "export", out=tmp_path / task, preset="tiny", set=quick)
        printed += "".join(cli("evaluate", tmp_path / task))
    assert len(answers := cli.json("predict", tmp_path / "report", tmp_path / "export")) == 14
    written = b"".join(file.read_bytes() for task in QUICK for file in (tmp_path / task).rglob("*") if file.is_file())
    for identifier in (b"secret", b"777666", b"999888"):
        assert identifier not in (written + printed.encode() + json.dumps(answers).encode()).lower()
    assert "Pleural Effusion" in (tmp_path / "classify/model/model.json").read_text()
