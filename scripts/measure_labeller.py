"""The rule-based labeller against IU X-ray's MeSH coding and against CheXbert's labels.

python scripts/measure_labeller.py IU_XRAY LABELS [SPLIT]

LABELS is a folder with mesh.csv (id, MeSH) and chexbert.csv (Id and the 14 observations).
"""

import sys
import time
from pathlib import Path

import numpy as np

from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import OBSERVATIONS
from thoraxrl.data.tables import read_columns
from thoraxrl.metrics.findings.decided import name_findings
from thoraxrl.metrics.findings.rules import RuleLabeller
from thoraxrl.metrics.labels import f1_per_label

MESH_TERMS = {
    "Cardiomegaly": ("Cardiomegaly", "Cardiac Shadow/enlarged", "Cardiac Shadow/borderline"),
    "Lung Opacity": ("Opacity", "Airspace Disease", "Infiltrate", "Density"),
    "Pleural Effusion": ("Pleural Effusion",),
    "Atelectasis": ("Pulmonary Atelectasis",),
}
INCIDENTAL_TERMS = {
    "Hyperinflation": ("Lung/hyperdistention",),
    "Low Lung Volumes": ("Lung/hypoinflation",),
    "Tortuous Aorta": ("Aorta/tortuous", "Aorta, Thoracic/tortuous"),
    "Aortic Calcification": ("Atherosclerosis", "Calcinosis/aorta"),
    "Spinal Degeneration": (
        "Thoracic Vertebrae/degen",
        "Spine/degen",
        "Lumbar Vertebrae/degen",
        "Spondylosis",
        "Osteophyte",
    ),
    "Granuloma": ("Granuloma", "Calcified Granuloma"),
}


def mesh_agreement(data: Path, labels: Path, split: str, kinds_of: dict[str, tuple[str, ...]]) -> dict[str, float]:
    studies = read_dataset(data).split(split)
    named = name_findings(RuleLabeller(), [study.report for study in studies], list(kinds_of))
    terms = {id: text.split(";") for _, (id, text) in read_columns(labels / "mesh.csv", ("id", "MeSH"))}
    coded = [[any(t.startswith(kinds) for t in terms[s.id]) for kinds in kinds_of.values()] for s in studies]
    return dict(zip(kinds_of, f1_per_label(named, np.array(coded, int)), strict=True))


def agreement(data: Path, labels: Path, split: str) -> tuple[dict[str, float], dict[str, float | None], float]:
    """F1 against MeSH, F1 against CheXbert, and reports a second. Uncertain counts as present on every side."""
    studies = read_dataset(data).split(split)
    started = time.perf_counter()
    named = RuleLabeller()([study.report for study in studies]) != 0
    rate = len(studies) / (time.perf_counter() - started)

    rows = {id: cells for _, (id, *cells) in read_columns(labels / "chexbert.csv", ("Id", *OBSERVATIONS))}
    chexbert = f1_per_label(named, np.array([[float(cell or 0) != 0 for cell in rows[s.id]] for s in studies], int))
    return mesh_agreement(data, labels, split, MESH_TERMS), dict(zip(OBSERVATIONS, chexbert, strict=True)), rate


if __name__ == "__main__":
    inputs = Path(sys.argv[1]), Path(sys.argv[2]), (sys.argv[3:] or ["test"])[0]
    mesh, chexbert, rate = agreement(*inputs)
    for name, f1 in chexbert.items():
        print(
            f"| {name} | {f'{mesh[name]:.2f}' if name in mesh else ''} | {'undefined' if f1 is None else f'{f1:.2f}'} |"
        )
    for name, f1 in mesh_agreement(*inputs, INCIDENTAL_TERMS).items():
        print(f"| {name} | {f1:.2f} | |")
    print(f"Macro F1 against MeSH: {np.mean(list(mesh.values())):.3f}; {rate:.0f} reports a second")
