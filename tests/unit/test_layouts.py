"""The public data sets as they unpack, and a user's own table."""

import json
import unicodedata

import layouts
import openpyxl
import pytest
from layouts import HEADER, ROWS, read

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


def test_an_unclosed_quote_is_refused(folder):
    (folder / "own.csv").write_text(f'image,report\n{ROWS[0][1]},"Open\n{ROWS[1][1]},Swallowed\n')
    with pytest.raises(UserError, match="line 2: a quote is never closed"):
        read(folder)
