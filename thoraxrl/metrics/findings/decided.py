"""The findings that a writer decides on before it writes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thoraxrl.data.studies import CHEXPERT_FINDINGS, OBSERVATIONS
from thoraxrl.metrics.findings.incidental import INCIDENTAL_FINDINGS, name_incidental
from thoraxrl.metrics.findings.labeller import Labeller

ALL_FINDINGS = (*CHEXPERT_FINDINGS, *INCIDENTAL_FINDINGS)


def name_findings(labeller: Labeller, reports: Sequence[str], findings: Sequence[str]) -> NDArray[np.bool_]:
    """[reports, findings]: those that each report states or suspects."""
    names, named = [*OBSERVATIONS], labeller.named(reports)
    if not set(findings) <= set(names):
        names, named = [*names, *INCIDENTAL_FINDINGS], np.hstack([named, name_incidental(reports)])
    return named[:, [names.index(name) for name in findings]]
