"""Controls, intervals, heat maps, predictions and the run page."""

import csv
import io
import json
import os
import shutil
import subprocess

import layouts
import numpy as np
import pytest
import torch
from PIL import Image
from support import QUICK, annotation_of

import thoraxrl
from thoraxrl.agents.heat_maps import label_maps, sentence_maps
from thoraxrl.data.images import decode_image
from thoraxrl.data.phantoms import FINDINGS
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.text import sentences_of, tokenise
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.metrics import java_meteor
from thoraxrl.storage.model import load_model

on_learnt_runs = pytest.mark.xdist_group("learnt")
needs_java = pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")


@on_learnt_runs
@pytest.mark.parametrize(
    ("task", "metric", "label"), [("report", "finding_f1", "Pleural Effusion"), ("classify", "mean_auc", "Effusion")]
)
def test_a_model_that_reads_the_image_beats_both_controls(cli, learnt, task, metric, label):
    result = cli.json("evaluate", learnt[task])
    assert result["verdict"].startswith("The image mattered")
    assert result["intervals"][metric][0] <= result["metrics"][metric] <= result["intervals"][metric][1]
    assert result["labels"][label]["f1"] > 0.85
    for control in ("constant", "shuffled"):
        assert result["controls"][control].keys() == result["metrics"].keys()
        difference = result["differences"][control][metric]
        assert difference["value"] == pytest.approx(result["metrics"][metric] - result["controls"][control][metric])
        assert difference["interval"][0] > 0.2


def test_a_model_that_ignores_the_image_is_found_out(own, tmp_path):
    for number, file in enumerate(sorted((own / "images").iterdir())):
        Image.fromarray(np.random.default_rng(number).integers(256, size=(32, 32), dtype=np.uint8)).save(file)
    for task, quick in QUICK.items():
        thoraxrl.train(task, own, out=tmp_path / task, preset="tiny", set=quick)
        result = thoraxrl.evaluate(tmp_path / task)
        assert not result["image_mattered"]
    assert result["controls"]["constant"]["mean_auc"] == 0.5


@pytest.mark.parametrize("task", ["classify", "report"])
def test_heat_maps_point_at_the_finding(task, tmp_path):
    """A bright square in one of 16 patches, and a backbone whose patches never see one another."""
    random, rows = np.random.default_rng(0), [["image", "report", "Spot"]]
    for number in range(160):
        pixels = random.integers(40, size=(32, 32), dtype=np.uint8)
        top, left = 8 * np.array(divmod(number // 2 % 16, 4))
        pixels[top : top + 4, left : left + 8] += np.uint8(200 * (number % 2))
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        rows.append([f"{number}.png", f"A film. {'A spot' if number % 2 else 'Nothing'} is seen.", number % 2])
    local = {"backbone.options": QUICK[task]["backbone.options"] | {"depths": [1], "num_heads": [2], "window_size": 1}}
    longer = {"cross_entropy.epochs": 12, "policy_gradient.epochs": 0} if task == "report" else {"td.epochs": 4}
    table = layouts.table(tmp_path / "spots.csv", rows)
    thoraxrl.train(task, table, out=tmp_path / "run", preset="tiny", set=QUICK[task] | local | longer)
    network, hits = load_model(tmp_path / "run").network, []
    for number in range(1, 32, 2):
        pixels = torch.from_numpy(decode_image(str(tmp_path / f"{number}.png"), 32))[None]
        if task == "classify":
            heat = label_maps(network, pixels, [0], "logits")[0]
        else:
            sentences = map(Vocabulary(network.spec.vocabulary).encode, sentences_of(tokenise(rows[2][1])))
            heat = sentence_maps(network, pixels, list(sentences))[1]
        y, x = divmod(heat.argmax(), 32)
        hits.append(4 * (y // 8) + x // 8 == number // 2)
    assert np.mean(hits) > 0.8


def test_subgroups_boxes_and_another_data_sets_labels(tmp_path):
    data = layouts.nih(tmp_path / "nih")
    boxes = [["Image Index", "Finding Label", "Bbox [x", "y", "w", "h]"], ["70.png", "Atelectasis", 0, 0, 1024, 1024]]
    layouts.table(data / "BBox_List_2017.csv", [*boxes, ["73.png", "Infiltrate", 0, 0, 300, 300]])
    thoraxrl.train("classify", data, out=tmp_path / "run", preset="tiny", set=QUICK["classify"])
    result = thoraxrl.evaluate(tmp_path / "run")
    assert list(result["subgroups"]) == ["age", "sex", "view"]
    assert sum(group["studies"] for group in result["subgroups"]["sex"].values()) == 70
    assert result["subgroups"]["view"]["PA"]["mean_auc"] == result["metrics"]["mean_auc"]
    assert result["pointing"]["Atelectasis"] == {"boxes": 1, "accuracy": 1, "centre": 1, "fixed_point": 1}
    assert (result["pointing"]["Infiltration"]["centre"], result["pointing"]["all"]["boxes"]) == (0, 2)
    other = thoraxrl.evaluate(tmp_path / "run", layouts.chexpert(tmp_path / "chexpert"), split="validation")
    assert other["labels"]["Effusion"]["positives"] == 2
    assert other["labels"]["Pneumothorax"]["auc"] is None
    assert "Hernia" in other["labels_not_in_data"]
    assert other["folder"] != result["folder"]


def test_compare_pools_seeds_and_pairs_the_rest(cli, few, runs, tmp_path):
    for name, changes in (("seed", {"seed": 1}), ("other", {"td.epochs": 1})):
        thoraxrl.train("classify", few, out=tmp_path / name, preset="tiny", set=QUICK["classify"] | changes)
    folders = [runs["classify"], tmp_path / "other", tmp_path / "seed"]
    first, other, second = (thoraxrl.evaluate(run)["metrics"]["mean_auc"] for run in folders)
    pooled, single = cli.json("compare", *folders)["rows"]
    assert pooled["metrics"]["mean_auc"] == pytest.approx((first + second) / 2)
    assert pooled["spread"]["mean_auc"] == pytest.approx(abs(first - second) / 2**0.5)
    assert single["differences"]["mean_auc"]["value"] == pytest.approx(other - (first + second) / 2)
    assert "against 1" in cli("compare", *folders).out
    assert "differ in their task" in cli.refusal("compare", *runs.values())


@needs_java
@pytest.mark.slow
def test_java_meteor_reproduces_the_published_figure_in_another_locale(cli, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    folder = shared / "scoring"
    rows = list(csv.reader((folder / "predictions.csv").read_text().splitlines()))
    rows[1][1] = rows[1][1].replace(" ", "\n", 2)
    scores = cli.json("score", layouts.table(tmp_path / "ours.csv", rows), folder / "references.csv", "--as-is")
    assert scores["meteor_1_5"] == pytest.approx(
        json.loads((folder / "published.json").read_text())["METEOR"], abs=1e-6
    )


@pytest.mark.parametrize("script", [None, "exit 1", "exec /bin/sleep 60"])
def test_a_missing_broken_or_silent_java_never_hangs(tmp_path, monkeypatch, capsys, script):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}")
        (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(java_meteor, "START_SECONDS", 0.3)
    assert java_meteor.meteor_1_5([[["a"]]], [["a"]]) is None
    assert "meteor_1_5 is left out" in capsys.readouterr().err


@on_learnt_runs
def test_predict_on_tables_and_folders_gives_the_same_answer_alone_as_in_a_batch(cli, learnt, few, tmp_path):
    studies = read_dataset(few).studies[:20]
    table = layouts.table(
        tmp_path / "own.csv", [["study", "images", "report"], *([f"={s.id}", "|".join(s.images), ""] for s in studies)]
    )
    writer, classifier = thoraxrl.load(learnt["report"]), thoraxrl.load(learnt["classify"])
    assert [each["report"] for each in writer.predict(table)] == [
        writer.predict(s.images)[0]["report"] for s in studies
    ]
    answers = classifier.predict(few / "images")
    assert len(answers) == 67
    assert answers[5]["probabilities"] == pytest.approx(
        classifier.predict(answers[5]["images"])[0]["probabilities"], abs=1e-5
    )
    header, first, *_ = csv.reader(io.StringIO(cli("predict", learnt["classify"], table, "--csv").out))
    assert (header[:4], first[0]) == (["id", "images", "findings", "Cardiomegaly"], "'=phantom00000")
    assert "nothing says which are of one study" in cli.refusal("predict", learnt["report"], few / "images")
    (answer,) = cli.json("predict", learnt["classify"], studies[1].images[0], "--heat-maps", tmp_path / "labels")
    pictures = np.stack([Image.open(each["file"]) for each in answer["heat_maps"]])
    assert (len(pictures), pictures.shape[2]) == (4, 256)
    assert pictures[:, 256:].max() > 200  # The caution's letters.
    answers = cli.json("predict", learnt["report"], table, "--heat-maps", tmp_path / "findings")
    stated = [[text.present for text in FINDINGS.values() if text.present in each["report"]] for each in answers]
    assert [[picture["of"] for picture in each["heat_maps"]] for each in answers] == stated
    assert [] in stated
    assert len(list((tmp_path / "findings").iterdir())) == sum(map(len, stated)) > 10


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_run_page_in_a_browser_keeps_text_as_text(own, tmp_path):
    markup = "<script>document.title='broken'</script><b>Bold</b> $x^$"
    with annotation_of(own) as annotation:
        for entry in (*annotation["test"], *annotation["train"][::2], *annotation["val"][::2]):
            entry["finding_labels"].append(markup)
        annotation["test"][0]["finding_labels"].pop()
    thoraxrl.train("classify", own, out=tmp_path / "run", preset="tiny", set=QUICK["classify"])
    assert any((tmp_path / "run").glob("events.out.tfevents.*"))
    thoraxrl.evaluate(tmp_path / "run")
    switches = "headless disable-gpu disable-quic no-first-run disable-sync"
    switches += " disable-background-networking disable-component-update"
    command = ["chromium", *(f"--{each}" for each in switches.split()), *["--no-sandbox"] * (os.geteuid() == 0)]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    page = subprocess.run(
        [*command, (tmp_path / "run/report.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert "&lt;b&gt;Bold&lt;/b&gt;" in page
    assert "<script" not in page
    assert page.count('<img alt="Heat map" src="data:image/jpeg') == 7
    assert all(
        text in page for text in ("not for diagnosis", "This page holds images", "The worst cases", "ROC curves")
    )
