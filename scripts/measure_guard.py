"""Measure how often `evaluate`'s guard misses a copy, and how often it takes another radiograph for one.

python scripts/measure_guard.py DATA...

Each data set's images are dealt into two halves, patient by patient, so that a patient's radiographs are on both sides.
"""

import io
import sys

import numpy as np
from PIL import Image

from thoraxrl.data.fingerprints import find_copies, fingerprints
from thoraxrl.data.images import decode_images
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import image_paths

SIZE, COPIES = 224, 500
SAVED_AS = {
    "JPEG, quality 75": ("JPEG", None, 75),
    "JPEG, quality 30": ("JPEG", None, 30),
    "PNG, 1024 px": ("PNG", (1024, 1024), 0),
    "JPEG, 120 by 96 px": ("JPEG", (120, 96), 75),
    "PNG, 64 px": ("PNG", (64, 64), 0),
    "JPEG, 64 px": ("JPEG", (64, 64), 75),
}


def saved_again(path, kind, size, quality):
    with Image.open(path) as image:
        image.resize(size or image.size).save(file := io.BytesIO(), kind, quality=quality, compress_level=0)
    return Image.open(file).convert("L").resize((SIZE, SIZE))


def main(folder):
    studies = sorted(read_dataset(folder).studies, key=lambda study: (study.patient, study.id))
    first, second = (image_paths(studies[half::2]) for half in (0, 1))
    known = fingerprints(decode_images(first, SIZE))[:, 0]
    mistaken = np.array(second)[find_copies(fingerprints(decode_images(second, SIZE)), known)]
    patients = {study.patient for study in studies[::2]}
    returning = len(image_paths(study for study in studies[1::2] if study.patient in patients))
    print(
        f"{folder}: {len(mistaken)} of {len(second)} others ({returning} of known patients) taken for copies", *mistaken
    )
    some = first[:: len(first) // COPIES][:COPIES]
    for name, way in SAVED_AS.items():
        copies = fingerprints(np.stack([saved_again(path, *way) for path in some]))
        print(f"  {name}: {(~find_copies(copies, known)).sum()} of {len(some)} missed")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(argument)
