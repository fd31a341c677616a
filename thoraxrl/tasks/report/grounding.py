"""Reports that say only what the model decided: one plain statement for each finding, and what is normal.

Any other sentence carries something that was never read from the image: a side, a degree, a device, a comparison.
"""

import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, compress

from thoraxrl.data.text import Sentence, sentences_of
from thoraxrl.metrics.coherence import faults
from thoraxrl.metrics.findings.decided import ALL_FINDINGS, name_findings
from thoraxrl.metrics.findings.incidental import ruled_out_by
from thoraxrl.metrics.findings.labeller import Labeller
from thoraxrl.metrics.findings.rules import RuleLabeller, statements

# The first wording whose words are all in the vocabulary is used. They are short: text scores charge for each word.
WORDINGS = {
    "Enlarged Cardiomediastinum": "the mediastinum is widened; the mediastinum is enlarged; mediastinal widening",
    "Cardiomegaly": "the heart is enlarged; cardiomegaly",
    "Lung Opacity": "pulmonary opacity; opacity; infiltrate",
    "Lung Lesion": "lung lesion; nodule; mass",
    "Edema": "pulmonary edema; pulmonary oedema; edema; oedema",
    "Consolidation": "consolidation",
    "Pneumonia": "pneumonia",
    "Atelectasis": "atelectasis; collapse",
    "Pneumothorax": "pneumothorax",
    "Pleural Effusion": "pleural effusion; effusion",
    "Pleural Other": "pleural thickening",
    "Fracture": "fracture",
    "Support Devices": "support device; support devices; a device is present",
    "Hyperinflation": "the lungs are hyperexpanded; the lungs are hyperinflated; hyperinflation",
    "Low Lung Volumes": "low lung volumes",
    "Tortuous Aorta": "the aorta is tortuous; tortuous aorta; unfolded aorta",
    "Aortic Calcification": "the aorta is calcified; aortic calcification",
    "Spinal Degeneration": "degenerative changes of the spine; degenerative changes; spondylosis",
    "Granuloma": "calcified granuloma; granuloma",
}

_NORMAL = set("normal normally unremarkable clear intact midline sharp expanded inflated aerated".split())  # noqa: SIM905
_DESCRIBING = _NORMAL | set(
    """
    . , the a of in for and is are appear appears show shows reveal reveals demonstrate demonstrates there within
    limits well fully grossly both bilaterally overall visualized visualised imaged patient age size contour contours
    configuration appearance caliber shape outline silhouette silhouettes heart cardiac cardio cardiomediastinal
    mediastinum mediastinal hilar hila lung lungs fields volumes aeration pulmonary vascular vascularity vasculature
    vessels markings central airways trachea pleura pleural spaces surfaces costophrenic angles diaphragm diaphragms
    hemidiaphragms aorta aortic bone bones bony osseous skeletal structures thorax thoracic spine chest soft tissues
    upper abdomen specifically
    """.split()  # noqa: SIM905
)
_DENIAL = re.compile(r"\b(?:(?:with )?no|not (?:\w+ly )?(?:enlarged|widened)|without|negative for|free of|clear of)\b")
# After a denial these bring in a side, an earlier study, another finding, or a statement of their own.
_NOT_DENIED = re.compile(
    r"\b(?:left|right|new|change[sd]?|interval|prior|previous\w*|again|stable|unchanged|longer|since|other\w*|residual"
    r"|post\w*|addition\w*|with|but|however|though|although|except|there|mild\w*|moderate\w*|small|well|\w*xx\w*)\b"
    r"|[;:<_\d]|\b(?:is|are) (?!seen|identified|present|noted|evident|demonstrated|visible|visuali[sz]ed)"
)
# A part that is called normal as a whole has none of these.
_IN_THE_LUNGS = ("Lung Opacity", "Lung Lesion", "Edema", "Consolidation", "Pneumonia", "Atelectasis")
_IN_THE_PLEURA = ("Pleural Effusion", "Pneumothorax", "Pleural Other")
_PARTS = {
    r"lungs?\b(?! volumes)|\bpulmonary (?:abn|dis|pro|fin)|cardiopulmonary": _IN_THE_LUNGS,
    r"\bpleura\b|\bpleural (?:spaces|surfaces|abn|dis)|cardiopulmonary": _IN_THE_PLEURA,
    r"costophrenic": ("Pleural Effusion",),
    r"vascula|vessels": ("Edema",),
    r"\bbon[ey]|osseo?us|skeletal": ("Fracture",),
}
_AS_A_WHOLE = re.compile(
    r"\b(?:clear(?! of)|normal|unremarkable|intact|sharp)\b"
    r"|\b(?:no|without|for) (?:\w+ ){0,3}acute (?:\w+ ){0,3}(?:abnormalit|finding|process|disease)"
)
_NEARLY = re.compile(r"upper (?:limit|normal)")


@lru_cache(maxsize=2**14)
def is_normal(sentence: Sentence) -> bool:
    """Whether it only calls anatomy normal, or denies something."""
    text = " ".join(sentence)
    described, *denied = _DENIAL.split(text, maxsplit=1)
    words = set(described.replace("-", " ").split())
    if not words <= _DESCRIBING or not (denied or words & _NORMAL) or _NEARLY.search(text):
        return False
    return not (any(map(_NOT_DENIED.search, denied)) or _named_by(sentence))


@lru_cache(maxsize=2**14)
def _named_by(sentence: Sentence) -> frozenset[str]:
    return frozenset(compress(ALL_FINDINGS, name_findings(RuleLabeller(), [" ".join(sentence)], ALL_FINDINGS)[0]))


@lru_cache(maxsize=2**14)
def denied_by(normal_sentence: Sentence) -> frozenset[str]:
    text = " ".join(normal_sentence)
    denied = {each.finding for each in statements(text) if not each.asserted} | ruled_out_by(text)
    parts = (findings for part, findings in _PARTS.items() if re.search(part, text))
    return frozenset(denied.union(*parts) if _AS_A_WHOLE.search(text) else denied)


def plain_statements(vocabulary: Collection[str], labeller: Labeller) -> dict[str, str]:
    """For each finding that the vocabulary has words for, a sentence that the labeller reads as that finding alone."""
    known, chosen = set(vocabulary), dict[str, str]()
    for finding, wordings in WORDINGS.items():
        texts = [f"{wording} ." for wording in wordings.split("; ")]
        for text, named in zip(texts, name_findings(labeller, texts, ALL_FINDINGS), strict=True):
            if known.issuperset(text.split()) and list(compress(ALL_FINDINGS, named)) == [finding]:
                chosen.setdefault(finding, text)
    return chosen


def grounded_report(
    words: Sequence[str], findings: Iterable[str], stated_as: Mapping[str, str], limit: float = math.inf
) -> list[Sentence]:
    """`words` with a statement for each of the `findings`, and only those normal sentences that agree with them.

    A statement stands where `words` name its finding, or else first. The report has fewer than `limit` words.
    """
    findings, kept = list(findings), list[Sentence]()
    unstated = {name: tuple(stated_as[name].split()) for name in findings if name in stated_as}
    while sum(map(len, unstated.values())) >= limit:
        unstated.popitem()
    said = list(chain(*unstated.values()))
    for sentence in sentences_of(words):
        if not is_normal(sentence):
            named = [name for name, own in unstated.items() if own == sentence or name in _named_by(sentence)]
            kept += map(unstated.pop, named)
        elif (
            denied_by(sentence).isdisjoint(findings)
            and len(longer := [*said, *sentence]) < limit
            and not faults(longer)
        ):
            kept.append(sentence)
            said = longer
    return [*unstated.values(), *kept]


def is_grounded(words: Sequence[str], findings: Iterable[str], stated_as: Mapping[str, str]) -> bool:
    return bool(words) and list(sentences_of(words)) == grounded_report(words, findings, stated_as)
