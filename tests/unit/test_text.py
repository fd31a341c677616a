import pytest

from thoraxrl.data.reading import read_dataset
from thoraxrl.data.references import make_reference, training_vocabulary
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.tables import read_columns
from thoraxrl.data.text import readable, tokenise
from thoraxrl.data.vocabulary import END, UNKNOWN, Vocabulary


@pytest.mark.parametrize(
    ("report", "default", "published"),
    [
        ("A 1.5 cm nodule.", "a 1.5 cm nodule .", "a 15 cm nodule ."),
        ("Fracture of T11. Stable.", "fracture of t11 . stable .", "fracture of t1stable ."),
        ("1. Clear lungs. 2. No effusion", "clear lungs . no effusion .", "clear lungs . no effusion ."),
        ("No mass, edema and/or air..", "no mass , edema and/or air .", "no mass edema andor air ."),
        ("Ribs 4 and 5. Old.", "ribs 4 and 5 . old .", "ribs 4 and . old ."),
        ("Left-sided (<10%).\r\nStable", "left-sided ( < 10 % ) . stable .", "left-sided 10 . stable ."),
        ("A .5 cm focus.No change", "a .5 cm focus . no change .", "a 5 cm focusno change ."),
    ],
)
def test_both_protocols(report, default, published):
    assert " ".join(tokenise(report)) == default
    assert " ".join(tokenise(report, "published")) == published


def test_typography_does_not_change_the_words():
    assert tokenise("The patient\u2019s\u00a0e\u0301panche\u00adment\0") == tokenise("the patient's \u00e9panchement.")


def test_a_report_survives_cleaning():
    report = "A 1.5 cm nodule (stable), 20% larger. No effusion; is it old?"
    assert readable(tokenise(report)) == report


def test_a_cut_target_has_no_end_token_and_only_the_published_reference_is_cut():
    vocabulary = Vocabulary.from_counts({"a": 2, ".": 2, "rare": 1}, min_count=2)
    default, published = (TextSettings(protocol=name, max_tokens=4) for name in ("default", "published"))
    a, stop = vocabulary.encode(["a", "."])
    assert make_reference("A rare.", default, vocabulary).target(vocabulary, 4) == [a, UNKNOWN, stop, END]
    whole, cut = (make_reference("A rare a a a.", text, vocabulary) for text in (default, published))
    assert (whole.words, whole.target(vocabulary, 4)) == (["a", "rare", "a", "a", "a", "."], [a, UNKNOWN, a, a])
    assert (cut.words, cut.target(vocabulary, 4)) == (["a", "<unk>", "a"], [a, UNKNOWN, a])


def test_the_published_protocol_gives_the_published_references(shared):
    dataset, text = read_dataset(shared / "iu-xray"), TextSettings(protocol="published")
    vocabulary = training_vocabulary(dataset, text)
    ours = {study.id: " ".join(make_reference(study.report, text, vocabulary).words) for study in dataset.split("test")}
    assert ours == dict(row.cells for row in read_columns(shared / "scoring" / "references.csv", ("id", "report")))
    assert len(vocabulary) - 1 == 760
