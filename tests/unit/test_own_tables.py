"""What a user's table means: its labels, its reports, their language and its encoding."""

import json

import layouts
import numpy as np
import pytest
from layouts import read

import thoraxrl
from thoraxrl.data.reading import read_dataset
from thoraxrl.envs.classify import ClassificationEnv
from thoraxrl.errors import UserError
from thoraxrl.files import read_text
from thoraxrl.metrics.findings.language import in_english


def labels_of(path, **settings):
    dataset = read(path, **settings)
    assert not dataset.problems
    return [study.labels for study in dataset.studies]


def test_cells_that_hold_no_label(table):
    cells = ["Edema; mass", "['edema' ' mass']", "N/A", "NaN", "No findings.", '[null, "Edema"]']
    both = {"Edema": 1, "mass": 1}
    assert labels_of(table(labels=cells)) == [both, both, None, None, {}, {"Edema": 1}]
    path = table(Edema=["1.0E+00", "0.0E+00", "-1,0", "#N/A", "", "+1"], Mass=["NA"] * 5 + ["1"])
    path.write_text(path.read_text() + "N/A,NaN,\n,,\n")
    assert labels_of(path) == [{"Edema": 1}, {}, {"Edema": -1}, {"Edema": -2}, {}, {"Edema": 1, "Mass": 1}]
    env = ClassificationEnv(read_dataset(path, whole_as="train"), image_size=16, uncertain="positive")
    assert [env.reset(options={"studies": [n]})[1]["targets"][0] for n in range(4)] == [1, 0, 1, -1]


def test_other_ways_to_list_labels(table):
    cells = ["{'Effusion', 'Mass'}", 'c("pleural effusion")', "set()", "No acute findings", "#VALUE!", "not reported"]
    assert labels_of(table(labels=cells)) == [{"Effusion": 1, "Mass": 1}, {"Effusion": 1}, {}, {}, None, None]
    rows = [["0.png", "Mass", 1], ["0.png", "Edema", 0], ["1.png", "Mass", 0], ["1.png", "Edema", 0]]
    path = table()
    assert labels_of(layouts.table(path, [["image", "finding", "present"], *rows])) == [{"Mass": 1}, {}]
    assert "differ under" in read(layouts.table(path, [["image", "finding", "seen"], *rows])).problems[0].message
    assert read(table(report=["Clear."], diagnosis=["Rule out pneumonia"])).label_question
    assert "rounded the id" in read(table(study=["1.23450E+15"])).problems[0].message


def test_which_columns_of_yes_and_no_are_labels(table):
    flags = ["Yes", "No"]
    path = table(Edema=flags, deceased=flags, isSmoker=flags)
    assert read(path).label_names == ("Edema",)
    assert read(path, labels=["deceased"]).label_names == ("deceased",)
    assert read(table(cat=flags, dog=flags, fold=[0, 1])).label_names == ("cat", "dog")
    assert read(table(labels=["Edema", "No Finding"], Edema=flags)).label_names == ("Edema",)
    with pytest.raises(
        UserError, match=r"data.labels=\[Edema,ventilated\] if ventilated is a label, or data.labels=\[Edema\]"
    ):
        read(table(Edema=flags, ventilated=flags))
    dataset = read(path := table(report=["Mild edema."], ventilated=flags))
    assert (len(dataset.split("test", "report")), thoraxrl.inspect(path)["problems"]) == (1, [dataset.label_question])
    with pytest.raises(UserError, match="Which are meant"):
        ClassificationEnv(dataset)
    assert "Edema" in ClassificationEnv(read(path, labels=[]), image_size=16).label_names


def test_the_indication_is_never_a_target(table):
    whole = "Indication: Pneumonia? Findings: Mild edema. Impression: Fluid overload."
    assert read(table(report=[whole])).studies[0].report == "Mild edema."
    assert read(table(report=[whole]), sections="both").studies[0].report == "Mild edema. Fluid overload."
    assert read(table(report=["HISTORY: Mass.\nIMPRESSION: Normal."])).studies[0].report == "Normal."
    assert read(table(report=["HISTORY: mass FINDINGS: Clear."])).studies[0].report == "Clear."
    for marked in (
        "History: fever.\nKnown pneumonia.\nIMPRESSION: Clear.",
        "**Indication(s):** Mass<br>**Findings:** Clear.",
        "[History] Mass.FINDINGS: Comparison: none. Clear.",
    ):
        assert read(table(report=[marked])).studies[0].report == "Clear."
    path = table(report=["Pneumonia. Lungs clear"], findings=["Lungs clear"])
    assert (read(path).studies[0].report, thoraxrl.label(path)[0]["labels"]["Pneumonia"]) == ("Lungs clear", 0)
    for plain in ("Lungs: clear. Other Findings: none. Note: rotated.", "SINCE THE PRIOR STUDY: NEW EDEMA."):
        assert read(table(report=[plain])).studies[0].report == plain
    path = table(report=[whole], findings=["Edema is mild."])
    assert read(path).studies[0].report == "Edema is mild."
    assert read(path, sections="impression").studies[0].report == "Fluid overload."
    assert read(table(report=["Edema is mild."], findings=["Edema|Mass"])).studies[0].report == "Edema is mild."


def test_a_table_in_a_folder_of_annotations_finds_its_images(tmp_path):
    layouts.image(image := tmp_path / "set/images/a.png")
    for name in ("a", "images/a.png", "../images/a.png", "../../set/images/a.png"):
        (study,) = read(layouts.table(tmp_path / "set/annotations/own.csv", [["image", "Mass"], [name, 1]])).studies
        assert image.samefile(study.images[0])


def test_neither_a_title_nor_a_row_that_says_frontal_is_the_header(table):
    (path := table(Mass=[1])).write_text("EvaluationSetup:,Audit,2021\n" + path.read_text())
    assert labels_of(path) == [{"Mass": 1}] * 6
    path = table(side=["Frontal"], patient=[1], report=["Clear."])
    path.write_text(path.read_text().replace("image,", "picture,").replace(",1,", ",p,"))
    with pytest.raises(UserError, match=r"no column of images.*data\.columns\.image"):
        read(path)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "P\u0142uca bez zag\u0119szcze\u0144."),
        ("cp1250", "Srde\u010dn\u00ed st\u00edn nezv\u011bt\u0161en."),
        (
            "cp1251",
            "\u0421\u0435\u0440\u0434\u0446\u0435 \u043d\u0435 \u0440\u0430\u0441\u0448\u0438\u0440\u0435\u043d\u043e.",
        ),
        ("gbk", "\u5fc3\u5f71\u589e\u5927"),
        ("cp1252", "Opacit\u00e0 basale."),
        ("cp1252", "A 3 \u00d7 4 cm mass \u2013 stable."),
        ("utf-8", "\u00e9"),
        ("utf-16", "P\u0142yn"),
    ],
)
def test_an_encoding_is_told_from_one_row_among_many(tmp_path, encoding, text):
    content = "image,report\r\n" + "1.png,The lungs are clear.\r\n" * 20_000 + f"2.png,{text}\r\n"
    (tmp_path / "own.csv").write_bytes(content.encode(encoding))
    assert read_text(tmp_path / "own.csv") == content


def test_text_that_cannot_be_decoded_gets_a_message(tmp_path):
    (file := tmp_path / "own.csv").write_bytes("\u00e9\n".encode() * 3000 + b"caf\xe9\n")
    with pytest.raises(UserError, match="line 3001: the text's encoding changes"):
        read_text(file)
    file.write_bytes("\u80ba\u708e".encode("gbk"))
    with pytest.raises(UserError, match="its encoding cannot be told"):
        read_text(file)
    file.write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(UserError, match="Save it as UTF-8"):
        read_text(file)


def test_the_language_of_short_reports():
    english = ["Bibasilar atelectasis.", "No pneumonia, edema, pneumothorax or nodules.", "The heart is normal."]
    others = ["Kein Pneumothorax.", "Edema polmonare acuto con versamento bilaterale.", "Pneumothorax \uc5c6\uc74c"]
    assert in_english([*english, "Clear lungs."] * 2 + others).tolist() == [True] * 8 + [False] * 3
    assert in_english([*others, "Pneumothorax.", english[2]]).tolist() == [False] * 4 + [True]


def test_a_few_foreign_reports_have_unknown_labels(table):
    env = ClassificationEnv(
        read_dataset(table(report=["No pneumothorax is seen."] * 5 + ["Geen pneumothorax."]), whole_as="train"),
        image_size=16,
    )
    assert [env.reset(options={"studies": [n]})[1]["targets"].min() for n in (4, 5)] == [0, -1]


def test_score_reads_lines_and_coco_as_it_reads_tables(tmp_path):
    sides = {
        "res": ["lungs , heart normal .", "", "small effusion ."],
        "gts": ["heart normal .", "clear .", "effusion ."],
    }
    for name, texts in sides.items():
        layouts.table(tmp_path / f"{name}.table.csv", [["id", "report"], *enumerate(texts)])
        layouts.table(tmp_path / f"{name}.csv", [[text] for text in texts])
        (tmp_path / f"{name}.txt").write_text("\n".join(texts) + "\n")
        entries = [{"image_id": n, "caption": text} for n, text in enumerate(texts)]
        (tmp_path / f"{name}.json").write_text(json.dumps(entries[::-1] if name == "res" else {"annotations": entries}))
    table, *others = (
        thoraxrl.score(tmp_path / f"res.{kind}", tmp_path / f"gts.{kind}")
        for kind in ("table.csv", "csv", "txt", "json")
    )
    assert (others, 0 < table["rouge_l"] < 1) == ([table] * 3, True)
    (tmp_path / "short.txt").write_text("one report .\n")
    layouts.table(tmp_path / "other.csv", [["study", "words"], *enumerate(sides["gts"][:2])])
    for name, cause in (("short.txt", "has 3 reports and"), ("gts.json", "has ids"), ("other.csv", "no header row")):
        with pytest.raises(UserError, match=cause):
            thoraxrl.score(tmp_path / "res.txt", tmp_path / name)
