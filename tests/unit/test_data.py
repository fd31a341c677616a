import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest
from PIL import Image
from support import annotation_of

import thoraxrl
from thoraxrl.data import cache
from thoraxrl.data.images import decode_image
from thoraxrl.data.phantoms import FINDINGS
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.tables import read_columns, write_table
from thoraxrl.errors import UserError

NIH_ROWS = [
    (f"{patient:08}_{visit:03}.png", "Mass|Edema" if patient % 3 else "No Finding", str(patient))
    for patient in range(1, 21)
    for visit in range(3)
]


def write_nih(folder, rows=NIH_ROWS, header="Image Index,Finding Labels,Patient ID", delimiter=",", encoding="utf-8"):
    (folder / "images_001").mkdir(parents=True, exist_ok=True)
    for name, *_ in NIH_ROWS:
        Image.new("L", (8, 8)).save((folder / "images_001" / name).with_suffix(".jpg"))
    text = "\n".join([header, *map(delimiter.join, rows)])
    (folder / "Data_Entry_2017.csv").write_text(text, encoding=encoding)
    return folder


def summary(dataset):
    assert not dataset.problems
    return sorted((study.id, study.patient, study.split, sorted(study.labels)) for study in dataset.studies)


def test_splits_are_by_patient_and_do_not_depend_on_the_order_of_rows(tmp_path):
    dataset = read_dataset(write_nih(tmp_path))
    patients = [{study.patient for study in dataset.split(name)} for name in ("train", "validation", "test")]
    assert list(map(len, patients)) == [14, 2, 4]
    assert len(set.union(*patients)) == 20
    assert summary(read_dataset(write_nih(tmp_path, NIH_ROWS[::-1]))) == summary(dataset)


def test_the_official_test_list_is_kept(tmp_path):
    (write_nih(tmp_path) / "test_list.txt").write_text("\r\n".join(row[0] for row in NIH_ROWS[:6]))
    assert [study.id + ".png" for study in read_dataset(tmp_path).split("test")] == [row[0] for row in NIH_ROWS[:6]]


@pytest.mark.parametrize(
    "saved",
    [
        {"header": "image_index;FINDING LABELS;patient id", "delimiter": ";", "encoding": "utf-8-sig"},
        {"header": "Image Index\tFinding Labels\tPatient ID", "delimiter": "\t", "encoding": "utf-16"},
        {"header": "R\u00f6ntgen export\n\nImage Index, Finding Labels, Patient ID,\n,,", "encoding": "cp1252"},
        {"rows": [(f"images_001\\{name}", labels.lower(), f"00{patient}.0") for name, labels, patient in NIH_ROWS]},
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    clean = summary(read_dataset(write_nih(tmp_path / "clean")))
    assert summary(read_dataset(write_nih(tmp_path / "saved", **saved))) == clean


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (("absent.png", "Mass", "1"), "image 'absent.png' is not under"),
        (("other.png", "Masss", "1"), "unknown label 'Masss'. Did you mean 'Mass'?"),
        (("other.png", "", "1"), "is blank"),
        (NIH_ROWS[0], "listed twice"),
    ],
)
def test_no_row_is_dropped_silently(tmp_path, row, cause):
    (problem,) = thoraxrl.inspect(write_nih(tmp_path, [*NIH_ROWS, row]))["problems"]
    assert "Data_Entry_2017.csv, line 62" in problem
    assert cause in problem
    with pytest.raises(UserError, match="line 62"):
        read_dataset(tmp_path).split("train")


def test_an_annotation_without_validation_holds_out_whole_patients(own):
    with annotation_of(own) as annotation:
        del annotation["val"]
        for number, entry in enumerate(annotation["train"]):
            entry["subject_id"] = number // 5
    dataset = read_dataset(own)
    assert len(dataset.split("validation")) == 5
    assert len({study.patient for study in dataset.split("validation")}) == 1


def test_the_real_data_sets(shared):
    iu, nih = thoraxrl.inspect(shared / "iu-xray"), thoraxrl.inspect(shared / "nih")
    assert (iu["splits"], iu["images"], iu["problems"]) == ({"train": 2069, "validation": 296, "test": 590}, 5910, [])
    assert (nih["studies"], nih["splits"]["test"], len(nih["labels"]), nih["problems"]) == (3454, 1277, 14, [])


def test_images_are_decoded_once_however_many_ask(own):
    studies = read_dataset(own).split("train")
    with patch.object(cache, "decode_image", wraps=decode_image) as decode, ThreadPoolExecutor(4) as pool:
        caches = list(pool.map(lambda _: cache.PixelCache(studies, 24), range(4)))
    assert decode.call_count == sum(len(study.images) for study in studies)
    for number, study in enumerate(studies):
        assert np.array_equal(caches[3][number], [decode_image(path, 24) for path in study.images])


def test_the_cache_notices_a_changed_file(own):
    studies = read_dataset(own).split("train")
    assert cache.PixelCache(studies, 24)[0][0].min() < 200
    Image.new("L", (50, 50), 200).save(studies[0].images[0])
    os.utime(studies[0].images[0], ns=(0, 0))
    assert (cache.PixelCache(studies, 24)[0][0] == 200).all()


def test_text_stays_text_in_our_tables(tmp_path):
    cells = ["=1+1", "-x", "@a", "'=quoted", 'plain, "and" caf\u00e9']
    write_table(tmp_path / "table.csv", ["text"], [[cell] for cell in cells])
    assert (tmp_path / "table.csv").read_text().splitlines()[1:4] == ["'=1+1", "'-x", "'@a"]
    assert [row.cells[0] for row in read_columns(tmp_path / "table.csv", ["text"])] == cells


def test_phantom_labels_and_reports_agree(few):
    for study in read_dataset(few).studies:
        assert {name for name, text in FINDINGS.items() if text.present in study.report} == set(study.labels)
