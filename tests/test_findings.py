import numpy as np
import pytest

from scripts.measure_labeller import agreement
from thoraxrl.data.studies import OBSERVATIONS
from thoraxrl.data.text import tokenise
from thoraxrl.envs.rewards import Findings, ReportPairs
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.rules import RuleLabeller
from thoraxrl.metrics.tokens import Lexicon

NORMAL = {"No Finding": 1}


@pytest.mark.parametrize(
    ("report", "labels"),
    [
        ("No consolidation, pleural effusion, or pneumothorax.", NORMAL),
        ("The heart is not enlarged. A pneumothorax is not seen.", NORMAL),
        ("Heart size is normal and the aorta is enlarged.", NORMAL),
        ("The left effusion has resolved. Small pericardial effusion.", NORMAL),
        ("Right PICC in place.", {**NORMAL, "Support Devices": 1}),
        ("The heart is mildly enlarged.", {"Cardiomegaly": 1}),
        ("Stable enlargement of the cardiac silhouette.", {"Cardiomegaly": 1}),
        ("Widened mediastinum.", {"Enlarged Cardiomediastinum": 1}),
        ("No pneumothorax, but a 1.5 cm nodule.", {"Lung Lesion": 1}),
        ("No effusion, stable cardiomegaly without edema.", {"Cardiomegaly": 1}),
        ("No significant change in the right effusion.", {"Pleural Effusion": 1}),
        ("No large effusion. Trace pleural fluid.", {"Pleural Effusion": 1}),
        ("Basilar opacity may be atelectasis.", {"Lung Opacity": 1, "Atelectasis": -1}),
        ("Atelectasis vs. pneumonia.", {"Atelectasis": -1, "Pneumonia": -1}),
        ("A rib fracture cannot be excluded.", {"Fracture": -1}),
        ("No opacity to suggest pneumonia.", NORMAL),
    ],
)
def test_negation_and_doubt_in_typed_and_in_cleaned_reports(report, labels):
    for row in RuleLabeller()([report, " ".join(tokenise(report))]):
        assert {name: value for name, value in zip(OBSERVATIONS, row, strict=True) if value} == labels


def test_it_agrees_with_the_mesh_coding(shared):
    mesh, _, _ = agreement(shared / "iu-xray", shared / "iu-xray-labels", "test")
    assert np.mean(list(mesh.values())) >= 0.9


def test_the_finding_reward_is_an_f1():
    written = ["no effusion .", "cardiomegaly .", "no edema ."]
    wanted = ["clear lungs .", "the heart is enlarged . edema .", "edema ."]
    lexicon = Lexicon(["<end>", *" ".join(written + wanted).split()])
    pairs = ReportPairs(*(lexicon.pack(map(str.split, side)) for side in (written, wanted)), lexicon)
    assert Findings()(pairs) == pytest.approx([1, 2 / 3, 0])
    assert Findings(normal=0.25)(pairs) == pytest.approx([0.25, 2 / 3, 0])


@pytest.mark.parametrize(
    ("report", "wanted"),
    [
        ("The heart is normal in size. The lungs are clear. No effusion or pneumothorax.", ""),
        ("Mild cardiomegaly. Basilar atelectasis. The lungs are otherwise clear. No focal consolidation.", ""),
        ("The heart is enlarged and the mediastinum is normal.", ""),
        ("A 1.5 cm nodule. The lungs are clear of consolidation. There is scarring. There is an opacity.", ""),
        ("Normal heart size. There is cardiomegaly.", "contradicts"),
        ("No pleural effusion. A small effusion is possible.", "contradicts"),
        ("The lungs are clear. Streaky atelectasis.", "contradicts"),
        ("No effusion or pneumothorax. There is no pneumothorax.", "repeats"),
        ("Clear lungs. The lungs are clear.", "repeats"),
        ("The lungs are otherwise clear. Otherwise clear lungs.", "repeats"),
        ("Bones intact. Bones intact.", "repeats"),
        ("", "unfinished"),
        ("Changes of the spine and of the spine and of the spine.", "repeats"),
    ],
)
def test_a_report_that_repeats_or_contradicts_itself_is_found_out(report, wanted):
    assert faults(tokenise(report)) == set(wanted.split())
