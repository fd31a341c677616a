"""`predict` answers each study from its own images, and says why it does not answer a file."""

import csv
import io
import json
import shutil
from pathlib import Path

import layouts
import matplotlib.cbook
import numpy as np
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images
from support import ROOT, flipped_bit, train_briefly

import thoraxrl


def names(answers):
    return [[Path(image).name for image in answer["images"]] for answer in answers]


def dicom(path, picture, **header):
    return layouts.dicom(path, np.array(Image.open(picture)), **header)


@pytest.fixture
def pair(few):
    return [few / f"images/phantom00000-{view}.png" for view in ("frontal", "lateral")]


def test_dicom_files_are_grouped_by_their_headers(runs, pair, tmp_path):
    headers = {
        "a1": ("1.1", "A"),
        "b": ("1.2", "A"),
        "a2": ("1.1", "A"),
        "c": ("1.1", "C"),
        "d": ("", "A"),
        "e": ("", "A"),
    }
    files = [
        dicom(tmp_path / name / name, pair[0], StudyInstanceUID=study, PatientID=patient)
        for name, (study, patient) in headers.items()
    ]
    writer = thoraxrl.load(runs["report"])
    for given in (files, [file.parent for file in files]):
        assert names(writer.predict(given)) == [["a1", "a2"], ["b"], ["c"], ["d"], ["e"]]
    assert names(writer.predict([files[0], pair[1]])) == [["a1", pair[1].name]]
    assert names(writer.predict([*files[:2], pair[1]])) == [["a1"], ["b"], [pair[1].name]]


@pytest.mark.parametrize("task", ["report", "classify"])
def test_what_is_no_chest_radiograph_gets_no_answer(runs, pair, tmp_path, task):
    random, photographs = np.random.default_rng(0), load_sample_images().images
    pictures = [np.full((99, 99), grey) for grey in (0, 128, 255)]
    pictures += [random.integers(256, size=(side, side)) for side in (32, 224, 900)]
    pictures += [
        random.normal(128, 30, (256, 256)),
        np.tile(np.arange(256), (256, 1)),
        255 - np.array(Image.open(pair[0])),
    ]
    pictures += [*photographs, *(each.mean(-1) for each in photographs), Image.open(ROOT / "docs/run-page.png")]
    pictures.append(Image.open(matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))
    files = [tmp_path / f"{number}.png" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        (Image.fromarray(picture.astype(np.uint8)) if isinstance(picture, np.ndarray) else picture).save(file)
    model = thoraxrl.load(runs[task])
    assert [set(answer) for answer in model.predict(files)] == [{"images", "problem"}] * len(files)
    assert "problem" not in model.predict(files[0], any_image=True)[0]


def test_a_tinted_film_is_answered_and_a_painted_one_is_not(runs, pair, tmp_path):
    grey = Image.open(pair[0])
    ImageOps.colorize(grey, "#001030", "#e0f0ff").save(tmp_path / "tinted.jpg")
    ramp = Image.linear_gradient("L").resize(grey.size)
    Image.merge("YCbCr", (grey, ramp.point(lambda level: 96 + level // 4), Image.new("L", grey.size, 128))).save(
        tmp_path / "painted.jpg"
    )
    answers = thoraxrl.predict(runs["classify"], [tmp_path / "tinted.jpg", tmp_path / "painted.jpg"])
    assert ["problem" in answer for answer in answers] == [False, True]


def test_a_model_of_other_pictures_answers_them(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(21)]
    for number, file in enumerate(files):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(32, 32), dtype=np.uint8) * (number > 0)).save(
            file
        )
    table = layouts.own_table(tmp_path / "data", files[1:], split=["train"] * 16 + ["validation"] * 4)
    assert "do not look like chest radiographs" in train_briefly("classify", table, tmp_path / "run")["warnings"][0]
    blank, noise = thoraxrl.predict(tmp_path / "run", files[:2])
    assert ("is blank" in blank["problem"], "findings" in noise) == (True, True)


@pytest.mark.parametrize("task", ["report", "classify"])
def test_one_unreadable_file_stops_nothing_else(cli, runs, pair, tmp_path, task):
    whole = dicom(tmp_path / "in/a/1.dcm", pair[0]).read_bytes()
    for name, content in {
        "b/2.png": pair[0].read_bytes()[:300],
        "c/3": whole[:200],
        "d/4.png": pair[0].read_bytes(),
    }.items():
        (tmp_path / "in" / name).parent.mkdir()
        (tmp_path / "in" / name).write_bytes(content)
    printed = cli("predict", runs[task], tmp_path / "in", "--json", "--heat-maps", tmp_path / "maps", status=2)
    answers = json.loads(printed.out)
    assert names(answers) == [["1.dcm"], ["2.png"], ["3"], ["4.png"]]
    assert [set(each) == {"images", "problem"} for each in answers] == [False, True, True, False]
    assert "Error: 2 of 4 were not answered" in printed.err
    alone = cli.json("predict", runs[task], pair[0])[0]
    assert (answers[3].get("report"), answers[3].get("findings")) == (alone.get("report"), alone.get("findings"))
    rows = list(csv.DictReader(io.StringIO(cli("predict", runs[task], tmp_path / "in", "--csv", status=2).out)))
    assert [bool(row["problem"]) for row in rows] == [False, True, True, False]
    assert "Not answered" in cli("predict", runs[task], tmp_path / "in/b", status=2).out


def test_a_tables_missing_or_broken_image_is_a_problem_in_its_place(runs, pair, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no image")
    rows = [
        ["id", "images"],
        ["a", pair[0]],
        ["b", "absent.png"],
        ["c", f"{pair[0]}|{broken}"],
        ["d", ""],
        ["e", pair[0]],
    ]
    answers = thoraxrl.predict(runs["report"], layouts.table(tmp_path / "table.csv", rows))
    assert [each["id"] + "!" * ("problem" in each) for each in answers] == ["a", "b!", "c", "c!", "d!", "e"]


def test_a_model_is_given_the_views_that_it_was_trained_on(strangers, pair, tmp_path):
    table = layouts.own_table(tmp_path / "data", strangers[:20], view=["PA"] * 20)
    train_briefly("report", table, tmp_path / "run", **{"data.views": "frontal"})
    writer = thoraxrl.load(shutil.copytree(tmp_path / "run/model", tmp_path / "copy"))
    assert writer.predict(pair[::-1]) == writer.predict(pair[0])
    assert "reads frontal views only" in writer.predict(pair[1])[0]["problem"]
    # What a header or a table says counts for more than how the picture looks.
    study = [dicom(tmp_path / view, pair[0], ViewPosition=view, StudyInstanceUID="1.1") for view in ("LL", "AP")]
    assert names(writer.predict(study)) == [["AP"]]
    stated = layouts.table(tmp_path / "stated.csv", [["id", "frontal", "lateral"], ["a", *pair[::-1]]])
    assert names(writer.predict(stated)) == [[pair[1].name]]
    other = layouts.own_table(tmp_path / "other", strangers[20:26], view=["PA", "LL"] * 3)
    assert thoraxrl.evaluate(tmp_path / "run", other)["studies"] == 3
    assert thoraxrl.evaluate(tmp_path / "run", layouts.own_table(tmp_path / "unsaid", strangers[20:26]))["studies"] == 6


@pytest.mark.parametrize("name", ["model.safetensors", "fingerprints.safetensors"])
def test_a_damaged_model_is_refused(cli, runs, tmp_path, name):
    run = shutil.copytree(runs["classify"], tmp_path / "run")
    flipped_bit(run / "model" / name, -8)
    assert f"{name} is damaged" in cli.refusal("evaluate", run)


def test_a_cut_history_costs_its_last_epoch_and_cut_settings_are_refused(cli, runs, tmp_path):
    run = shutil.copytree(runs["classify"], tmp_path / "run")
    (run / "history.jsonl").write_bytes((run / "history.jsonl").read_bytes()[:-20])
    assert "history.jsonl is damaged at line 3" in cli("evaluate", run).err
    (run / "config.yaml").write_text((run / "config.yaml").read_text().partition("uncertain:")[0])
    assert "config.yaml is damaged" in cli.refusal("evaluate", run)


@pytest.mark.parametrize("kept", [0, 0.01, 0.5])
def test_a_cut_cache_is_built_again(own, tmp_path, monkeypatch, kept):
    monkeypatch.setenv("THORAXRL_CACHE", str(tmp_path / "cache"))
    (own / "images/phantom00004-frontal.png").write_text("no image")
    changes, weights = {"backbone.frozen": True, "data.skip_problems": True}, []
    for name in ("first", "second"):
        train_briefly("classify", own, tmp_path / name, **changes)
        weights.append(json.loads((tmp_path / name / "model/model.json").read_text())["sha256"])
        files = [file for file in (tmp_path / "cache").rglob("*") if file.is_file()]
        for file in files:
            file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert {".pixels", ".broken", ".fingerprints", ".sqlite"} <= {file.suffix for file in files}
    assert weights[0] == weights[1]
