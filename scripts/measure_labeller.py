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
from thoraxrl.metrics.findings.rules import RuleLabeller
from thoraxrl.metrics.labels import f1_per_label

MESH_TERMS = {
    "Cardiomegaly": ("Cardiomegaly", "Cardiac Shadow/enlarged", "Cardiac Shadow/borderline"),
    "Lung Opacity": ("Opacity", "Airspace Disease", "Infiltrate", "Density"),
    "Pleural Effusion": ("Pleural Effusion",),
    "Atelectasis": ("Pulmonary Atelectasis",),
}


def agreement(data: Path, labels: Path, split: str) -> tuple[dict[str, float], dict[str, float | None], float]:
    """F1 against MeSH, F1 against CheXbert, and reports a second. Uncertain counts as present on every side."""
    studies = read_dataset(data).split(split)
    started = time.perf_counter()
    named = RuleLabeller()([study.report for study in studies]) != 0
    rate = len(studies) / (time.perf_counter() - started)

    terms = {id: text.split(";") for _, (id, text) in read_columns(labels / "mesh.csv", ("id", "MeSH"))}
    coded = [[any(t.startswith(kinds) for t in terms[s.id]) for kinds in MESH_TERMS.values()] for s in studies]
    mesh = f1_per_label(named[:, [OBSERVATIONS.index(name) for name in MESH_TERMS]], np.array(coded, int))

    rows = {id: cells for _, (id, *cells) in read_columns(labels / "chexbert.csv", ("Id", *OBSERVATIONS))}
    chexbert = f1_per_label(named, np.array([[float(cell or 0) != 0 for cell in rows[s.id]] for s in studies], int))
    return dict(zip(MESH_TERMS, mesh, strict=True)), dict(zip(OBSERVATIONS, chexbert, strict=True)), rate


if __name__ == "__main__":
    mesh, chexbert, rate = agreement(Path(sys.argv[1]), Path(sys.argv[2]), (sys.argv[3:] or ["test"])[0])
    for name, f1 in chexbert.items():
        print(
            f"| {name} | {f'{mesh[name]:.2f}' if name in mesh else ''} | {'undefined' if f1 is None else f'{f1:.2f}'} |"
        )
    print(f"Macro F1 against MeSH: {np.mean(list(mesh.values())):.3f}; {rate:.0f} reports a second")
