"""The public data sets as they unpack, and a user's own table."""

import json
import unicodedata

import layouts
import numpy as np
import openpyxl
import pytest
from layouts import read
from support import QUICK

import thoraxrl
from thoraxrl.errors import UserError


@pytest.mark.parametrize(
    ("name", "layout", "studies", "problems", "skipped"),
    [
        ("iu-openi", "iu-openi", 35, 2, {"reports with no images": 2, "reports with no findings": 3}),
        ("iu-kaggle", "iu-kaggle", 36, 1, {"reports with no findings": 3}),
        ("nih-2017", "nih", 30, 0, {}),
        ("nih-kaggle-sample", "nih", 30, 0, {}),
    ],
)
def test_the_real_samples(shared, name, layout, studies, problems, skipped):
    found = thoraxrl.inspect(shared / "layouts" / name)
    assert (found["layout"], found["studies"], len(found["problems"])) == (layout, studies, problems)
    assert found["skipped"] == skipped


def test_both_forms_of_iu_xray_give_the_same_reports(shared):
    openi, kaggle = (
        {s.id: s for s in read(shared / "layouts" / name, sections="both").studies}
        for name in ("iu-openi", "iu-kaggle")
    )
    assert len(openi.keys() & kaggle.keys()) > 30
    assert all(openi[id].report == kaggle[id].report for id in openi.keys() & kaggle.keys())
    assert {study.view for study in kaggle.values()} == {"FRONTAL"}


def test_chexpert(tmp_path):
    layouts.chexpert(tmp_path / "renamed")
    dataset = read(tmp_path, labels="five")
    study = dataset.split("validation")[0]
    assert (dataset.layout, len(dataset.label_names), len(dataset.split("validation"))) == ("chexpert", 5, 4)
    assert (study.patient, study.labels, study.view, study.sex) == (
        "patient00021",
        {"Edema": -1, "Pleural Effusion": 1},
        "AP",
        "female",
    )
    assert [path.rpartition("_")[2] for path in study.images] == ["frontal.jpg", "lateral.jpg"]
    assert read(tmp_path, views="lateral").studies[0].images[0].endswith("lateral.jpg")


def test_mimic(tmp_path):
    dataset = read(layouts.mimic(tmp_path))
    assert (len(dataset.split("train", "labels")), len(dataset.split("train", "report"))) == (4, 3)
    assert dataset.gaps == {"reports with no findings": 1}
    (study,) = dataset.split("test")
    assert (study.report, study.labels, study.view) == ("The heart is enlarged.", {"Cardiomegaly": 1}, "PA")
    assert read(tmp_path, sections="both").split("test")[0].report == "The heart is enlarged. Cardiomegaly."


def test_voc(tmp_path):
    dataset = read(layouts.voc(tmp_path))
    assert dataset.label_names == ("boat", "cat", "dog")
    assert dataset.split("validation")[0].labels == {"dog": 1, "boat": -1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<a>" * 100, "nested more than"),
        ("<a>" + " " * 2**21, "larger than"),
        ("<!DOCTYPE a []><a/>", "DOCTYPE"),
        ("<a>", "not valid XML"),
    ],
    ids=["deep", "large", "doctype", "broken"],
)
def test_xml_past_the_limits_is_a_problem(tmp_path, text, cause):
    (layouts.voc(tmp_path) / "VOCdevkit/VOC2012/Annotations/3.xml").write_text(text)
    (problem,) = thoraxrl.inspect(tmp_path)["problems"]
    assert "3.xml" in problem
    assert cause in problem


HEADER = ["patient", "image", "report", "Mass", "\u00c9panchement", "split"]
ROWS = [
    [
        str(n // 2 + 1),
        f"caf\u00e9/{n}.png",
        f"Report, number {n}.",
        str(n % 2),
        "0",
        ["train", "validation", "test"][n // 4 % 3],
    ]
    for n in range(16)
]


@pytest.fixture
def folder(tmp_path):
    for row in ROWS:
        layouts.image(tmp_path / row[1])
    return tmp_path


def content(dataset):
    assert not dataset.problems
    return dataset.label_names, [(s.patient, s.images, s.split, s.report, s.labels) for s in dataset.studies]


def changed(column, change):
    return [HEADER, *([change(cell) if at == column else cell for at, cell in enumerate(row)] for row in ROWS)]


@pytest.mark.parametrize(
    "rows",
    [
        [["Export"], [], ["Patient ID", "FILE_NAME", "Text", *HEADER[3:5], "Set"], *ROWS[:5], [""] * 6, *ROWS[5:]],
        changed(0, lambda cell: cell.zfill(5)),
        changed(0, lambda cell: f"{cell}.0"),
        changed(1, lambda cell: cell.replace("/", "\\").upper()),
        changed(1, lambda cell: f"D:\\export\\{cell}"),
        changed(1, lambda cell: unicodedata.normalize("NFD", cell).removesuffix(".png")),
        changed(0, lambda cell: chr(ord(cell) + 0xFEE0)),
        changed(3, lambda cell: f"{cell}.0"),
        changed(3, {"0": "No", "1": "yes"}.get),
        changed(3, {"0": "", "1": "TRUE"}.get),
        changed(5, {"train": "Training", "validation": "val", "test": "TEST"}.get),
    ],
)
def test_a_table_as_people_type_it_reads_like_a_clean_one(folder, rows):
    clean = content(read(layouts.table(folder / "clean.csv", [HEADER, *ROWS])))
    assert clean[0] == ("Mass", "\u00c9panchement")
    assert clean[1][1] == ("1", (str(folder / ROWS[1][1]),), "train", "Report, number 1.", {"Mass": 1})
    assert content(read(layouts.table(folder / "typed.csv", rows))) == clean


def test_every_format_reads_alike(folder):
    clean = content(read(layouts.table(folder / "clean.csv", [HEADER, *ROWS])))
    typed = [[int(cell) if cell.isdigit() else cell for cell in row] for row in ROWS]
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in (["Title"], HEADER, *typed):
        sheet.append(row)
    workbook.save(folder / "a.xlsx")
    (folder / "a.jsonl").write_text("\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in typed))
    for name, delimiter, encoding in (("a.tsv", "\t", "utf-16"), ("a.csv", ";", "cp1252")):
        (folder / name).write_text("\r\n".join(map(delimiter.join, [HEADER, *ROWS])), encoding)
    for name in ("a.xlsx", "a.jsonl", "a.tsv", "a.csv"):
        assert content(read(folder / name)) == clean, name
    with pytest.raises(UserError, match="holds 5 tables"):
        read(folder)


def test_mapped_columns_delimited_labels_and_a_row_for_each_view(folder):
    rows = [["Fall", "Bild", "view", "tags", "findings", "impression"]]
    rows += [
        [
            n // 2,
            ROWS[n][1],
            "PA" if n % 2 else "lateral",
            ["a|B b", "b_b", "No Finding"][n // 2 % 3],
            "F" * (n % 2),
            "I",
        ]
        for n in range(16)
    ]
    dataset = read(layouts.table(folder / "own.csv", rows), columns={"study": "Fall", "image": "Bild"}, sections="both")
    assert dataset.label_names == ("a", "B b")
    assert [study.labels for study in dataset.studies[:3]] == [{"a": 1, "B b": 1}, {"B b": 1}, {}]
    assert (dataset.studies[0].report, dataset.studies[0].images[0]) == ("F. I.", str(folder / ROWS[1][1]))
    with pytest.raises(UserError, match="Did you mean 'Fall'"):
        read(folder, columns={"study": "Falll", "image": "Bild"})


def test_a_patient_or_an_image_in_two_splits_is_an_error_that_cannot_be_skipped(folder):
    rows = [HEADER, *ROWS, ["1", "other.png", "Text.", "0", "0", "test"], ["77", "copy.png", "Text.", "0", "0", "test"]]
    layouts.image(folder / "other.png")
    (folder / "copy.png").write_bytes((folder / ROWS[2][1]).read_bytes())
    with pytest.raises(
        UserError, match=r"(?s)patient '1' is in train and test.*2\.png \(train\) and .*copy\.png \(test\)"
    ):
        read(layouts.table(folder / "own.csv", rows), skip_problems=True).split("train")


def test_overlap_in_an_official_split_is_reported(tmp_path):
    table = layouts.nih(tmp_path, 20) / "Data_Entry_2017.csv"
    table.write_text(table.read_text().replace("19.png,Nodule,19", "19.png,Nodule,1"))
    found = thoraxrl.inspect(tmp_path)
    assert "patient '1'" in found["notes"][0]
    assert not found["problems"]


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


def test_an_unclosed_quote_is_refused(folder):
    (folder / "own.csv").write_text(f'image,report\n{ROWS[0][1]},"Open\n{ROWS[1][1]},Swallowed\n')
    with pytest.raises(UserError, match="line 2: a quote is never closed"):
        read(folder)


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
