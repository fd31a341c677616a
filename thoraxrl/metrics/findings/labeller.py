"""What every finding labeller offers, be it ours or a user's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from thoraxrl import plugins
from thoraxrl.data.studies import ABSENT, OBSERVATIONS
from thoraxrl.errors import UserError
from thoraxrl.functions import instance_of

# Common enough in IU X-ray to measure, and coded there by the collection's own indexers.
KEY_FINDINGS = ("Cardiomegaly", "Lung Opacity", "Pleural Effusion", "Atelectasis")


class Labeller(ABC):
    @abstractmethod
    def __call__(self, reports: Sequence[str]) -> NDArray[np.int8]:
        """[reports, 14], in the order of OBSERVATIONS: 1 present, -1 uncertain, 0 denied or not mentioned."""

    def reads(self, reports: Sequence[str]) -> NDArray[np.bool_]:
        """Which of a data set's reports are in a language that it knows. The others get no labels or finding scores."""
        return np.ones(len(reports), bool)

    def labels(self, reports: Sequence[str]) -> NDArray[np.int8]:
        """The same, checked, and with each distinct report labelled once."""
        rows = {report: row for row, report in enumerate(dict.fromkeys(reports))}
        labels = np.asarray(self(list(rows)))
        if labels.shape != (len(rows), len(OBSERVATIONS)) or (np.abs(labels) > 1).any():
            raise UserError(f"{type(self).__name__} must return -1, 0 or 1 in an array [reports, 14].")
        return labels.astype(np.int8)[[rows[report] for report in reports]]

    def named(self, reports: Sequence[str]) -> NDArray[np.bool_]:
        """For scoring, a finding that is suspected counts as named."""
        return self.labels(reports) != ABSENT


class NoLabeller(Labeller):
    """Takes the place of one that cannot read the data."""

    def __call__(self, reports: Sequence[str]) -> NDArray[np.int8]:
        return np.zeros((len(reports), len(OBSERVATIONS)), np.int8)

    def reads(self, reports: Sequence[str]) -> NDArray[np.bool_]:
        return np.zeros(len(reports), bool)


def unread_message(unread: int, total: int) -> str:
    share = f"{unread / total:.0%}" if 100 * unread >= total else "Under 1%"
    return f"{share} of the reports are in a language that the labeller does not read (ours reads only English)"


def make_labeller(name: str) -> Labeller:
    return instance_of(name, plugins.find("labellers", name, Labeller), {}, "auto")
