"""Answers outside the command line: from arrays and Pillow images, and in ONNX."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import ROOT, train_briefly

import thoraxrl


def test_an_array_or_a_pillow_image_is_answered_as_its_file_is(runs, strangers):
    model, image = thoraxrl.load(runs["classify"]), Image.open(strangers[0])
    pixels = np.array(Image.open(strangers[0]))
    deep, colour = pixels.astype(np.uint16) * 257, np.stack([pixels] * 3, -1)
    kinds = [image, image.convert("RGBA"), pixels, deep, Image.fromarray(deep), pixels / 255, colour, pixels[..., None]]
    wanted, *answers = model.predict([strangers[0], *kinds, torch.tensor(colour).permute(2, 0, 1)])
    assert [each["probabilities"] for each in answers] == [pytest.approx(wanted["probabilities"], abs=1e-6)] * 9
    assert model.predict(pixels)[0]["images"] == ["image 1"]
    problems = [each["problem"] for each in model.predict([np.zeros((5, 64, 64)), np.zeros(9), 0 * pixels, None])]
    assert ["its shape is" in each for each in problems] == [True, True, False, True] and "blank" in problems[2]
    (report,) = thoraxrl.predict(runs["report"], [pixels, image])
    assert report["report"] == thoraxrl.predict(runs["report"], [strangers[0], strangers[0]])[0]["report"]


def test_onnxruntime_gives_our_probabilities_for_any_size(cli, few, strangers, tmp_path):
    settings = {"backbone": {"standardise": True, "grid": 3}, "classifier": {"probe_share": 0.7, "q_logits": True}}
    train_briefly("classify", few, tmp_path, **settings, **{"td.supervised_weight": 0})
    file = tmp_path / "model.onnx"
    assert cli.json("export", tmp_path)["file"] == str(file)
    session, model = onnxruntime.InferenceSession(file), thoraxrl.load(tmp_path)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    for path, size in zip(
        strangers, [(32, 32), (20, 24), (128, 128), (301, 257), (1024, 900), (90, 200)], strict=False
    ):
        pixels = np.array(Image.open(path).resize(size))
        probabilities, present = session.run(None, {"images": pixels[None]})
        (answer,) = model.predict(pixels, any_image=True)
        assert dict(zip(labels, probabilities, strict=True)) == pytest.approx(answer["probabilities"], abs=1e-4)
        assert np.compress(present, labels).tolist() == answer["findings"]
    assert str(ROOT).encode() not in file.read_bytes()
    assert "will not be overwritten" in cli.refusal("export", tmp_path)


def test_a_writer_is_not_exported(cli, runs):
    assert "Only a classifier" in cli.refusal("export", runs["report"])
