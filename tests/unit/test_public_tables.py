"""Public data sets whose tables are awkward, as they are shipped."""

import json

import layouts
import numpy as np
import pytest
from layouts import read

import thoraxrl
from thoraxrl.data.studies import OBSERVATIONS, Box
from thoraxrl.errors import UserError


def by_id(dataset):
    assert not dataset.problems
    return {study.id: study for study in dataset.studies}


def test_chexpert_in_batch_folders_with_each_of_its_label_files(tmp_path):
    first, header = tmp_path / "CheXpert-v1.0 batch 1 (validate & csv)", ["Path", *OBSERVATIONS[::-1]]
    views = [f"patient{n // 2:05}/study{n % 2 + 1}/view1_frontal.jpg" for n in range(14)]
    for n, view in enumerate(views):
        layouts.image((tmp_path / f"CheXpert-v1.0 batch {2 + n // 6} (train)" if n < 12 else first / "valid") / view)

    def write(file, split, views, label):
        flags = ["1.0" if name == label else "NA" for name in header[1:]]
        return layouts.table(file, [header, *([f"CheXpert-v1.0/{split}/{view}", *flags] for view in views)])

    write(first / "train.csv", "train", views[:12], "Edema")
    valid = write(first / "valid.csv", "valid", views[12:], "Pneumonia")
    other = write(tmp_path / "train_visualCheXbert.csv", "train", views[:12], "Fracture")
    for path, label in ((tmp_path, "Edema"), (first, "Edema"), (other, "Fracture")):
        dataset = read(path)
        assert (len(by_id(dataset)), len({study.patient for study in dataset.studies})) == (14, 7)
        assert all(study.labels == {label: 1} and study.view == "FRONTAL" for study in dataset.split("train"))
        assert [study.labels for study in dataset.split("validation")] == [{"Pneumonia": 1}] * 2
    assert other.name in read(tmp_path).notes[0]
    assert list(by_id(read(valid))) == ["patient00006/study1", "patient00006/study2"]


def test_chexpert_plus(tmp_path):
    header = "path_to_image frontal_lateral deid_patient_id report section_findings section_impression deceased split"
    rows, labels = [header.split()], []
    for n in range(12):
        for view in ("Lateral", "Frontal"):
            path = f"{'valid' if n > 9 else 'train'}/patient{n:05}/study1/view_{view}.jpg"
            layouts.image((tmp_path / "PNG" / path).with_suffix(".png"))
            whole, findings = f"HISTORY: Pneumonia. IMPRESSION: Seen on {view} 1.", "Mild edema." * (n % 2)
            rows.append([path, view, f"patient{n:05}", whole, findings, "Edema.", "Yes", path[:5]])
            labels.append({"path_to_image": path, **dict.fromkeys(OBSERVATIONS), "Edema": -1.0})
    layouts.table(tmp_path / "df_chexpert_plus_240401.csv", rows)
    dataset = read(tmp_path)
    assert (dataset.label_names, dataset.gaps) == ((), {"reports with no findings": 6})
    assert {(study.report, study.views) for study in by_id(dataset).values()} == {
        ("Mild edema.", ("FRONTAL", "LATERAL"))
    }
    (tmp_path / "chexbert_labels").mkdir()
    (tmp_path / "chexbert_labels/impression_fixed.json").write_text("\n".join(map(json.dumps, labels[::-1])))
    dataset = read(tmp_path, sections="impression")
    assert [(study.report, study.labels) for study in dataset.studies] == [("Edema.", {"Edema": -1})] * 12
    assert (dataset.label_names, len(dataset.split("validation")), len(dataset.split("test"))) == (OBSERVATIONS, 2, 2)


def test_rsna_has_a_row_for_each_box(tmp_path):
    rows = [["patientId", "x", "y", "width", "height", "Target"], ["a", 12, 24, 6, 12, 1], ["b", "", "", "", "", 0]]
    rows.append(["a", "24.0", "0.0", "12.0", "12.0", 1])
    for name in "ab":
        pixels = np.random.default_rng(ord(name)).integers(256, size=(96, 48), dtype=np.uint8)
        layouts.dicom(tmp_path / f"stage_2_train_images/{name}.dcm", pixels)
    studies = by_id(read(layouts.table(tmp_path / "renamed.csv", rows)))
    assert [study.labels for study in studies.values()] == [{"Target": 1}, {}]
    assert studies["a"].boxes == (Box("Target", 0.25, 0.25, 0.125, 0.125), Box("Target", 0.5, 0, 0.25, 0.125))
    layouts.table(tmp_path / "stage_2_train_labels.csv", rows)
    assert by_id(read(tmp_path))["a"].boxes[1] == Box("Pneumonia", 24 / 1024, 0, 12 / 1024, 12 / 1024)


VINDR_BOXES = [
    ["image_id", "class_name", "rad_id", "x_min", "y_min", "x_max", "y_max"],
    *(["a", "Nodule/Mass", reader, 12, 12, 24, 36] for reader in ("R1", "R2")),
    *(["a", "ILD", "R3", 1, 1, 9, corner] for corner in (7, 8, 9)),
    *(["b", "No finding", reader, "", "", "", ""] for reader in ("R1", "R2", "R3")),
]


def test_vindr_on_kaggle_goes_by_most_readers_and_not_by_most_boxes(tmp_path):
    for name in "ab":
        layouts.image(tmp_path / f"train/{name}.png")
    layouts.table(tmp_path / "sample_submission.csv", [["image_id", "PredictionString"]])
    layouts.table(tmp_path / "train.csv", VINDR_BOXES)
    a, b = by_id(read(tmp_path)).values()
    assert (a.labels, b.labels, a.boxes) == ({"Nodule/Mass": 1}, {}, (Box("Nodule/Mass", 0.25, 0.25, 0.25, 0.5),) * 2)
    layouts.table(tmp_path / "train.csv", [*VINDR_BOXES, ["a", "Nodule/Mass", "R1", 100, 100, 200, 400]])
    assert "outside their images" in (dataset := read(tmp_path)).notes[-1]
    assert not by_id(dataset)["a"].boxes
    layouts.table(tmp_path / "train_meta.csv", [["image_id", "dim0", "dim1"], ["a", 400, 200]])
    assert by_id(read(tmp_path))["a"].boxes[2] == Box("Nodule/Mass", 0.5, 0.25, 0.5, 0.75)


def test_vindr_on_physionet(tmp_path):
    for name in ("train/a", "train/b", "test/c"):
        layouts.image(tmp_path / f"{name}.png")
    names = ["Nodule/Mass", "Enlarged PA", "COPD", "Other diseases"]
    votes = [[id, reader, int(id == "a" and reader != "R3"), 0, 0, 0] for id in "ab" for reader in ("R1", "R2", "R3")]
    layouts.table(tmp_path / "annotations/image_labels_train.csv", [["image_id", "rad_id", *names], *votes])
    layouts.table(tmp_path / "annotations/annotations_train.csv", VINDR_BOXES)
    test = [["image_id", *names[:3], "Other disease"], ["c", 0, 1, 0, 1]]
    layouts.table(tmp_path / "annotations/image_labels_test.csv", test)
    dataset = read(tmp_path)
    assert (dataset.layout, dataset.label_names, len(by_id(dataset)["a"].boxes)) == ("vindr-cxr", tuple(names), 2)
    assert [study.labels for study in dataset.split("test")] == [{"Enlarged PA": 1, "Other diseases": 1}]


def test_padchest(tmp_path):
    cells = ["['normal']", "['nodule', ' tube, chest', '']", "nan", "['exclude']", "[' nodule', 'unchanged']"]
    rows = [["", "ImageID", "StudyID", "PatientID", "Projection", "Pediatric", "Report", "Labels"]]
    for n in range(10):
        layouts.image(tmp_path / f"{n % 3}/{n}_x.png")
        report = "nan" if n < 2 else " sin hallazg ."
        rows.append(
            [n, f"{n}_x.png", f"{10**37 + n // 2}", 10**35 + n // 2, ["L", "PA"][n % 2], "No", report, cells[n // 2]]
        )
    layouts.table(tmp_path / "PADCHEST_chest_x_ray_images_labels_160K_01.02.19.csv", rows)
    studies = by_id(read(tmp_path)).values()
    assert [study.labels for study in studies] == [{}, {"nodule": 1, "tube, chest": 1}, None, None, {"nodule": 1}]
    assert [study.report for study in studies] == [None, *["sin hallazg ."] * 4]
    assert {study.views for study in studies} == {("PA", "LATERAL")}


def test_the_expert_labels_for_nih(tmp_path):
    layouts.nih(tmp_path, 4)
    header = ["Image Index", "Finding Labels", "Patient ID", "Fracture", "Nodule or mass", "Set Id"]
    rows = [[f"{n}.png", "Mass", n, "YES" if n else "NO", "NO", "test"] for n in range(4)]
    table = layouts.table(tmp_path / "four_findings_expert_labels/test_labels.csv", [header, *rows])
    with pytest.raises(
        UserError, match=r"Which are meant\? Set data.labels=\[Fracture,Nodule or mass\].*'Finding Labels'"
    ):
        read(table)
    assert thoraxrl.inspect(table, set=["data.labels=[Fracture,Nodule or mass]"])["labels"] == {
        "Fracture": 3,
        "Nodule or mass": 0,
    }
    assert [study.labels for study in read(table, columns={"labels": "Finding Labels"}).split("test")] == [
        {"Mass": 1}
    ] * 4
    votes = [["0.png", 0, reader, "YES", "HEDGE" if reader else "YES", "YES" if reader else "NO"] for reader in (0, 1)]
    layouts.table(table, [["Image ID", "Patient ID", "Reader ID", "Fracture", "Pneumothorax", "Hernia"], *votes])
    assert read(table).studies[0].labels == {"Fracture": 1, "Pneumothorax": -1, "Hernia": -1}


@pytest.mark.parametrize(
    ("body", "findings"),
    [
        (
            "FINDINGS:  One view.\n \n LUNGS:  Clear.\n PLEURA:  An\n effusion.",
            "One view. LUNGS: Clear. PLEURA: An effusion.",
        ),
        ("PA AND LATERAL VIEWS OF THE CHEST:  An effusion.", "An effusion."),
        ("FINDINGS:\n \n PORTABLE SEMI-UPRIGHT AP VIEW:  An effusion.", "An effusion."),
        ("COMPARISON:  ___.\n \n An effusion.\n \n No edema.", "An effusion. No edema."),
        ("COMPARISON:  ___.  There is an effusion.", "There is an effusion."),
        ("An effusion at the caf\u00e9.", "An effusion at the caf\u00e9."),
    ],
)
def test_a_mimic_report_keeps_its_text_under_any_headings(tmp_path, body, findings):
    opening = (
        " WET READ: Pneumonia.\n ____\n      FINAL REPORT\n CHEST RADIOGRAPH\n \n HISTORY:  Cough.\n Known mass.\n \n"
    )
    closing = "\n \n IMPRESSION:\n AP CHEST:  Effusion.\n \n RECOMMENDATION(S):  CT for a nodule.\n"
    (layouts.mimic(tmp_path) / "files/p10/p10000005/s50000005.txt").write_text(f"{opening} {body}{closing}", "cp1252")
    assert [read(tmp_path, sections=part).split("test")[0].report for part in ("findings", "impression")] == [
        findings,
        "Effusion.",
    ]
