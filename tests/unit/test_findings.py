import json

import layouts
import numpy as np
import pytest

from scripts.measure_labeller import agreement
from thoraxrl.data.studies import OBSERVATIONS
from thoraxrl.data.text import tokenise
from thoraxrl.envs.rewards import Findings, ReportPairs
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.rules import RuleLabeller
from thoraxrl.metrics.tokens import Lexicon

# A text, then what it asserts. A question mark is doubt.
CONSTRUCTIONS = {
    "denial before": """
        No consolidation, pleural effusion, or pneumothorax. =
        No focal consolidation, large effusion, or pneumothorax. =
        No acute, displaced fractures are shown. =
        No visible effusion. =
        There's no e\ufb00usion but there is ede\xadma. = Edema
        No opacity in the right lung to suggest pneumonia. =
        Oblique views fail to show a fracture. =
        No pneumothorax, but a 1.5 cm nodule. = Lung Lesion
        No kinking of the catheter. = Support Devices
        No pneumothorax following pacemaker insertion. = Support Devices""",
    "denial after": """
        The heart is not enlarged. A pneumothorax is not seen. =
        Effusion, edema and pneumothorax are absent. =
        Fracture has been ruled out. =
        Small effusion, pneumothorax not seen. = Pleural Effusion
        The tip of the tube is not seen. = Support Devices
        Cardiomegaly, otherwise negative. = Cardiomegaly""",
    "run-on denials": """
        No effusion, stable cardiomegaly without edema. = Cardiomegaly
        No edema, large left pneumothorax. = Pneumothorax
        No effusion, atelectasis at the left base. = Atelectasis
        no fracture tiny right pneumothorax left basal consolidation = Pneumothorax, Consolidation
        No effusion\\nMild edema\\nPacemaker = Edema, Support Devices
        NO SIGN IN EITHER LUNG TODAY OF CONSOLIDATION, PLEURAL\\nEFFUSION OR PNEUMOTHORAX. =""",
    "templates": """
        Edema: none. Fracture: No. Tubes and lines: nil. =
        Pneumothorax - absent. Effusion: small, left. = Pleural Effusion
        Pneumothorax: no change. = Pneumothorax
        Effusion/pneumothorax: small left effusion. = Pleural Effusion
        Heart: enlarged. Nodule: N. Edema: equivocal. = Cardiomegaly, Edema?
        [ ] effusion [x] edema = Edema""",
    "comparisons": """
        No significant change in the right effusion. = Pleural Effusion
        No meaningful decrease in size of the mass. = Lung Lesion
        The pneumonia has almost completely cleared. = Pneumonia
        A small effusion, which was not present on admission. = Pleural Effusion""",
    "resolved": """
        The left effusion has resolved. Small pericardial effusion. =
        Interval removal of the ET tube and the NG tube. =
        Resolution of the edema and new left consolidation. = Consolidation
        Edema persists and the pneumothorax is no longer seen. = Edema
        The effusion has resolved on the left but persists on the right. = Pleural Effusion
        Repeat films until the pneumonia has cleared. = Pneumonia""",
    "doubt": """
        Basilar opacity may be atelectasis. = Lung Opacity, Atelectasis?
        Opacity, likely pneumonia. = Lung Opacity, Pneumonia?
        Atelectasis vs. pneumonia. = Atelectasis?, Pneumonia?
        The heart is enlarged, and a rib fracture cannot be excluded. = Cardiomegaly, Fracture?
        The study does not rule out a nodule. = Lung Lesion?""",
    "history and suppositions": """
        History of pneumonia, now with a small effusion. = Pleural Effusion
        Scarring from prior pneumonia. Old rib fracture. = Fracture
        She had a pneumothorax in 2016. =
        If there is concern for fracture, consider CT. =
        Large pneumothorax. Chest tube placement is recommended. = Pneumothorax""",
    "size": """
        Stable enlargement of the cardiac silhouette. = Cardiomegaly
        Widened mediastinum. = Enlarged Cardiomediastinum
        The heart and mediastinum are enlarged. = Cardiomegaly, Enlarged Cardiomediastinum
        Heart size is upper normal or mildly enlarged. = Cardiomegaly
        Heart size is normal and the aorta is enlarged. =
        Heart size is stable with a large effusion. = Pleural Effusion
        The mediastinum is shifted by a large mass. = Lung Lesion
        The opacity behind the heart has increased. = Lung Opacity""",
    "sections": """
        HISTORY: CHF. Known mass.\\nFINDINGS: Clear lungs.\\nIMPRESSION: Small effusion. = Pleural Effusion
        Reason for exam: pneumothorax? Impression: normal. =
        Indication: pneumonia. Mild cardiomegaly. = Cardiomegaly""",
}


@pytest.mark.parametrize("kind", CONSTRUCTIONS)
def test_each_construction_in_typed_and_in_cleaned_reports(kind):
    for line in CONSTRUCTIONS[kind].strip().splitlines():
        report, _, findings = (part.strip().replace("\\n", "\n") for part in line.partition("="))
        wanted = {name.rstrip("?"): -1 if "?" in name else 1 for name in findings.split(", ") if name}
        wanted |= {"No Finding": 1} if wanted.keys() <= {"Support Devices"} else {}
        for row in RuleLabeller()([report] if "\n" in report else [report, " ".join(tokenise(report))]):
            assert {name: value for name, value in zip(OBSERVATIONS, row, strict=True) if value} == wanted, report


@pytest.mark.parametrize(("split", "least"), [("train", 0.881), ("test", 0.9055)])
def test_it_agrees_with_the_mesh_coding(shared, split, least):
    mesh, _, _ = agreement(shared / "iu-xray", shared / "iu-xray-labels", split)
    assert np.mean(list(mesh.values())) >= least


def test_label_answers_each_row_in_order(cli, tmp_path):
    rows = [
        ["id", "report"],
        ["b", "Possible edema."],
        ["=a", "The lungs are clear."],
        ["c", ""],
        ["d", "Kein Erguss."],
    ]
    table = layouts.table(tmp_path / "reports.csv", rows)
    edema, clear, empty, german = json.loads(cli("label", table, "--json", status=2).out)
    assert edema == {"id": "b", "labels": dict.fromkeys(OBSERVATIONS, 0) | {"Edema": -1}}
    assert clear["labels"]["No Finding"] == 1
    assert "line 4: the report is empty" in empty["problem"]
    assert "labels" not in german
    exported = cli("label", table, "--csv", status=2).out.splitlines()
    assert (exported[1], exported[2][:6], exported[3][:6]) == ("b,0,0,0,0,0,-1" + ",0" * 8, "'=a,1,", "c,N/A,")
    table = layouts.table(table, [["Befund"], ["No edema."], ["Edema, mild."]])
    assert "--column" in cli.refusal("label", table)
    assert cli("label", table, "--column=Befund").out == "1: No Finding\n2: Edema\n"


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
