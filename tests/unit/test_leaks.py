"""No training image is scored as held out, and no patient's own words are stored."""

import io

import layouts
import numpy as np
from PIL import Image

from thoraxrl.data.fingerprints import find_copies, fingerprints
from thoraxrl.data.images import decode_images
from thoraxrl.data.reading import read_dataset


def test_blank_and_padded_pictures_are_not_taken_for_copies():
    pixels = np.zeros((12, 64, 64), np.uint8)
    pixels[2:, 16:48, 16:48] = np.random.default_rng(0).integers(256, size=(10, 32, 32))
    prints = fingerprints(pixels)
    assert find_copies(prints[[0, 2, 3, 4]], prints[[1, 4, 5, 6, 7, 8], 0]).tolist() == [False, False, False, True]


def test_a_picture_that_two_runs_knew_at_different_sizes_is_still_found(strangers, tmp_path):
    files = list(map(str, strangers[:20]))
    known = np.concatenate([fingerprints(decode_images(files, size))[:, 0] for size in (64, 224)])
    layouts.own_table(tmp_path, strangers[:30], "jpg", 110)
    asked = fingerprints(decode_images([str(tmp_path / f"{number}.jpg") for number in range(30)], 64))
    assert find_copies(asked, known).tolist() == [True] * 20 + [False] * 10


def test_real_copies_are_found_and_a_patients_other_radiographs_are_not(shared):
    studies = sorted(read_dataset(shared / "nih").studies, key=lambda study: (study.patient, study.id))[:1200]
    assert sum(one.patient == other.patient for one, other in zip(studies[::2], studies[1::2], strict=True)) > 150
    known, others = (fingerprints(decode_images([s.images[0] for s in studies[half::2]], 224)) for half in (0, 1))
    assert find_copies(others, known[:, 0]).mean() <= 1 / 600  # NIH holds one picture twice.
    copies = []
    for study in studies[:400:2]:
        Image.open(study.images[0]).resize((150, 120)).save(file := io.BytesIO(), "JPEG", quality=70)
        copies.append(Image.open(file).convert("L").resize((224, 224)))
    assert find_copies(fingerprints(np.stack(copies)), known[:, 0]).all()
