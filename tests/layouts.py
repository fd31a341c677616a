"""Small data sets of our own, in the layouts of the public ones."""

import csv
import gzip

import numpy as np
import pydicom
from PIL import Image
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage, XRayRadiationDoseSRStorage, generate_uid

from thoraxrl.data.layouts.nih import LABELS
from thoraxrl.data.phantoms import draw_frontal
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import OBSERVATIONS

_random = np.random.default_rng(0)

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


def image(path, findings=()):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_frontal(findings, _random)).resize((48, 48)).save(path)


def table(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with (gzip.open if path.suffix == ".gz" else open)(path, "wt", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def own_table(folder, pictures, suffix="png", size=None, **columns):
    """`pictures` are files, saved again as 0.png, 1.png and so on. `columns` are added to, or replace, the usual."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = range(len(pictures))
    for number, file in enumerate(pictures):
        with Image.open(file) as picture:
            picture.resize((size, size) if size else picture.size).save(folder / f"{number}.{suffix}", quality=90)
    usual = {"id": numbers, "image": [f"{number}.{suffix}" for number in numbers]}
    usual |= {"report": ["The heart is enlarged."] * len(pictures), "Cardiomegaly": [n % 2 for n in numbers]}
    cells = usual | columns
    return table(folder / "studies.csv", [list(cells), *zip(*cells.values(), strict=True)])


def nih(folder, patients=140):
    """Each patient has one label, and a heart that is large if that is Cardiomegaly."""
    rows = [["Image Index", "Finding Labels", "Patient ID", "Patient Age", "Patient Gender", "View Position"]]
    for number in range(patients):
        label = LABELS[number % len(LABELS)]
        image(folder / "images" / f"{number}.png", [label])
        rows.append([f"{number}.png", label, number, f"{20 + number % 61:03}Y", "MF"[number % 3 > 0], "PA"])
    table(folder / "Data_Entry_2017.csv", rows)
    (folder / "test_list.txt").write_text("\n".join(f"{number}.png" for number in range(patients // 2, patients)))
    return folder


def read(path, **settings):
    return read_dataset(path, DataSettings(**settings))


def chexpert(folder):
    for name, patients in (("train", range(1, 21)), ("valid", range(21, 25))):
        rows = [["Path", "Sex", "Age", "Frontal/Lateral", "AP/PA", *OBSERVATIONS]]
        for patient in patients:
            values = dict.fromkeys(OBSERVATIONS, "") | {"Edema": "-1.0", "Pleural Effusion": f"{patient % 2}.0"}
            for view, side, position in (("view2_lateral", "Lateral", ""), ("view1_frontal", "Frontal", "AP")):
                path = f"{name}/patient{patient:05}/study1/{view}.jpg"
                image(folder / path)
                rows.append([f"CheXpert-v1.0-small/{path}", "Female", 60, side, position, *values.values()])
        table(folder / f"{name}.csv", rows)
    return folder


MIMIC_REPORT = """                                 FINAL REPORT
 INDICATION:  ___F with cough.

 FINDINGS:

 The heart is
 enlarged.

 IMPRESSION:  Cardiomegaly
"""


def mimic(folder):
    splits, views = [["dicom_id", "study_id", "subject_id", "split"]], [["dicom_id", "ViewPosition"]]
    labels = [["subject_id", "study_id", *OBSERVATIONS]]
    for number, split in enumerate(["train"] * 4 + ["validate", "test"]):
        patient, study = 10000000 + number, 50000000 + number
        stem = f"files/p10/p{patient}/s{study}"
        for view in ("LL", "PA"):
            image(folder / stem / f"{number}-{view}.jpg")
            splits.append([f"{number}-{view}", study, patient, split])
            views.append([f"{number}-{view}", view])
        (folder / f"{stem}.txt").write_text(MIMIC_REPORT if number else " IMPRESSION: Normal.")
        labels.append([patient, study, *("1.0" if name == "Cardiomegaly" and number else "" for name in OBSERVATIONS)])
    for name, rows in (("split", splits), ("metadata", views), ("chexpert", labels)):
        table(folder / f"mimic-cxr-2.0.0-{name}.csv.gz", rows)
    return folder


def voc(folder):
    root = folder / "VOCdevkit" / "VOC2012"
    for part in ("Annotations", "ImageSets/Main"):
        (root / part).mkdir(parents=True)
    for number in range(16):
        image(root / "JPEGImages" / f"{number}.jpg")
        objects = [("cat" if number % 2 else "dog", 0), ("boat", 1)]
        text = "".join(f"<object><name>{name}</name><difficult>{hard}</difficult></object>" for name, hard in objects)
        (root / "Annotations" / f"{number}.xml").write_text(f"<annotation>{text}</annotation>")
    (root / "ImageSets/Main/train.txt").write_text("\n".join(map(str, range(12))))
    (root / "ImageSets/Main/val.txt").write_text("\n".join(map(str, range(12, 16))))
    return folder


def dicom(path, pixels, bits=8, photometric="MONOCHROME2", syntax=None, **header):
    """With no pixels, a dose report."""
    file = pydicom.Dataset()
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    file.SOPClassUID, file.StudyInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    if pixels is None:
        file.SOPClassUID, file.SOPInstanceUID = XRayRadiationDoseSRStorage, generate_uid()
    else:
        file.set_pixel_data(pixels, photometric, bits)
    file.update(header)
    if syntax:
        file.compress(syntax)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path
