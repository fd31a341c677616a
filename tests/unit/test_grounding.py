"""A grounded report says only what was decided, and the reward pays for those decisions."""

import json
from itertools import compress

import numpy as np
import pytest
from support import corpus

from thoraxrl.data.text import readable, tokenise
from thoraxrl.envs.rewards import NetBenefit, ReportPairs
from thoraxrl.errors import UserError
from thoraxrl.metrics.findings.decided import ALL_FINDINGS
from thoraxrl.metrics.findings.incidental import INCIDENTAL_FINDINGS, name_incidental
from thoraxrl.metrics.findings.rules import RuleLabeller
from thoraxrl.metrics.reports import score_with_findings
from thoraxrl.metrics.tokens import Lexicon
from thoraxrl.tasks.report.grounding import (
    WORDINGS,
    denied_by,
    grounded_report,
    is_grounded,
    is_normal,
    plain_statements,
)

STATED_AS = plain_statements(tokenise(json.dumps(WORDINGS) + "."), RuleLabeller())


@pytest.mark.parametrize(
    ("report", "findings"),
    [
        ("Lungs are mildly hyperexpanded but clear.", ["Hyperinflation"]),
        ("No hyperinflation. Subcutaneous emphysema in the neck.", []),
        ("Lung volumes remain low.", ["Low Lung Volumes"]),
        ("Lung volumes are not low.", []),
        ("Calcified, tortuous aorta.", ["Tortuous Aorta"]),
        ("The aorta is tortuous and calcified.", ["Tortuous Aorta", "Aortic Calcification"]),
        ("No pneumothorax or aortic calcification.", []),
        ("No effusion. Thoracic spondylosis.", ["Spinal Degeneration"]),
        ("Degenerative changes of both shoulders.", []),
        ("Prior granulomatous disease.", ["Granuloma"]),
        ("A non-calcified nodule.", []),
        ("INDICATION: COPD. FINDINGS: Clear lungs.", []),
    ],
)
def test_incidental_findings(report, findings):
    assert list(compress(INCIDENTAL_FINDINGS, name_incidental([report])[0])) == findings


def test_incidental_findings_are_scored_apart():
    references = ["The heart is enlarged.", "The aorta is tortuous.", "There is a granuloma."]
    written = ["The heart is enlarged.", "The aorta is tortuous.", "No pneumothorax."]
    scores = score_with_findings(
        *([*map(tokenise, each)] for each in (written, references)), references, RuleLabeller()
    )
    assert (corpus(scores)["finding_f1"], corpus(scores)["incidental_finding_f1"]) == (1, 0.5)


@pytest.mark.parametrize(
    "sentence",
    [
        "The right lung is clear.",
        "The mediastinum is stable.",
        "The heart is normal and unchanged.",
        "No change in the mediastinum.",
        "No new consolidation.",
        "The lungs are otherwise clear.",
        "Heart size is upper limits of normal.",
        "A tracheostomy is midline.",
        "Scoliosis without fracture.",
        "No effusion, but the diaphragm is elevated.",
        "No pneumothorax, the ribs are deformed.",
        "No effusion, mild scoliosis.",
        "The lungs are not clear.",
        "The heart is not normal.",
        "The heart is not seen.",
        "No XXXX of edema.",
        "The heart is enlarged.",
        "The chest.",
    ],
)
def test_a_sentence_that_brings_a_detail_is_not_normal(sentence):
    assert not is_normal(tuple(tokenise(sentence)))


def test_every_finding_has_a_statement_and_the_vocabulary_chooses_it():
    assert tuple(STATED_AS) == ALL_FINDINGS
    assert plain_statements(["mass", "."], RuleLabeller()) == {"Lung Lesion": "mass ."}


def test_a_grounded_report_states_the_findings_plainly_and_keeps_what_agrees():
    words = tokenise(
        "Stable mild cardiomegaly. The lungs are well expanded. Sternotomy wires. The heart is not enlarged. The "
        "trachea is midline. Small right effusion. There is no pneumothorax. No pneumothorax."
    )
    findings = ["Cardiomegaly", "Pleural Effusion", "Low Lung Volumes"]
    grounded = [word for sentence in grounded_report(words, findings, STATED_AS) for word in sentence]
    assert readable(grounded) == (
        "Low lung volumes. The heart is enlarged. The trachea is midline. Pleural effusion. There is no pneumothorax."
    )
    assert sum(map(len, grounded_report(words, findings, STATED_AS, limit=13))) == 12  # The statements alone.
    assert is_grounded(grounded, findings, STATED_AS)
    assert not any(is_grounded(*each, STATED_AS) for each in [(words, findings), (grounded, findings[:2]), ([], [])])


def test_net_benefit_breaks_even_at_its_thresholds():
    def rewards(written, references):
        sides = [[tokenise(each) for each in side] for side in ([written] * len(references), references)]
        lexicon = Lexicon(["<end>", *(word for side in sides for words in side for word in words)])
        return NetBenefit(0.2, 0.25, {"Edema": 0.5})(ReportPairs(*map(lexicon.pack, sides), lexicon))

    normal = "The lungs are clear."
    assert rewards("Cardiomegaly.", ["The heart is enlarged.", *[normal] * 4]).tolist() == [1, *[-0.25] * 4]
    assert rewards("Tortuous aorta.", ["Unfolded aorta.", *[normal] * 3]).mean() == pytest.approx(0)
    assert rewards("Edema.", [normal]).tolist() == [-1]
    assert not np.any(rewards(normal, ["Cardiomegaly.", normal]))
    with pytest.raises(UserError, match="from 0 to below 1"):
        NetBenefit(1)
    with pytest.raises(UserError, match="Did you mean 'Edema'"):
        NetBenefit(thresholds={"Oedema": 0.5})


@pytest.mark.parametrize(
    ("sentence", "ruled_out", "left_open"),
    [
        ("pleural spaces are clear .", "Pleural Effusion", "Lung Opacity"),
        ("the lungs and pleural spaces show no acute abnormality .", "Atelectasis", "Cardiomegaly"),
        ("the costophrenic angles are sharp .", "Pleural Effusion", "Pneumothorax"),
        ("the lungs are clear .", "Lung Lesion", "Pleural Effusion"),
        ("the lungs are clear of pneumothorax .", "Pneumothorax", "Atelectasis"),
        ("no acute cardiopulmonary abnormality .", "Edema", "Fracture"),
        ("pulmonary vasculature is normal .", "Edema", "Pneumonia"),
        ("there are no acute bony findings .", "Fracture", "Spinal Degeneration"),
    ],
)
def test_a_part_that_is_called_normal_has_no_finding(sentence, ruled_out, left_open):
    assert ruled_out in (denied := denied_by(tuple(sentence.split()))) and left_open not in denied
