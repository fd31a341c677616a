"""Reports of different lengths as one flat list of tokens, and the prefixes that they share."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from thoraxrl.data.vocabulary import END

LENGTH_GROUPS = 4


class Slots:
    """Where the rows of a flat tensor sit in a padded one. Linear layers run flat; attention runs padded."""

    def __init__(self, index: Tensor, size: int, in_order: bool = True) -> None:
        self.index, self._size, self._is_all = index, size, in_order and len(index) == size

    @classmethod
    def in_groups(cls, counts: np.ndarray, device: torch.device) -> Slots:
        """[groups * the most rows that one has], for rows that come group by group."""
        real = np.arange(counts.max()) < counts[:, None]
        return cls(torch.from_numpy(np.flatnonzero(real)).to(device), real.size)

    def pad(self, flat: Tensor) -> Tensor:
        return flat if self._is_all else flat.new_zeros(self._size, flat.shape[-1]).index_copy_(0, self.index, flat)

    def unpad(self, padded: Tensor) -> Tensor:
        rows = padded.reshape(self._size, -1)
        return rows if self._is_all else rows.index_select(0, self.index)


class Runs(NamedTuple):
    """The next tokens to feed to some of the reports being written: one or more for each."""

    rows: np.ndarray  # [runs], rising
    starts: np.ndarray  # [runs]: how many tokens the row has been fed before
    counts: np.ndarray  # [runs]
    tokens: np.ndarray  # [counts.sum()]

    @property
    def positions(self) -> np.ndarray:
        """[tokens]."""
        return np.arange(len(self.tokens)) + (self.starts + self.counts - self.counts.cumsum()).repeat(self.counts)

    def where(self, kept: np.ndarray) -> Runs:
        return Runs(self.rows[kept], self.starts[kept], self.counts[kept], self.tokens[kept.repeat(self.counts)])


class PrefixTree(NamedTuple):
    """One node for each distinct prefix, depth by depth."""

    widths: list[int]  # nodes at each depth
    parents: Tensor  # [nodes], numbered within the depth above
    words: Tensor  # [nodes]
    depths: Tensor  # [nodes]
    node_of_token: Tensor  # [tokens]


class Reports:
    """Known reports `[studies, tries, steps]` with their lengths, ready for teacher forcing."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray, device: torch.device) -> None:
        self._device = device
        self.studies, self.tries = lengths.shape
        self.steps = int(lengths.max())
        self._real = np.arange(self.steps) < lengths.reshape(-1, 1)
        tokens = np.where(self._real, tokens.reshape(len(self._real), -1)[:, : self.steps], END)
        self._inputs = np.pad(tokens[:, :-1], ((0, 0), (1, 0)), constant_values=END)
        self.slots = Slots(self._tensor(np.flatnonzero(self._real)), self._real.size)
        self.targets = self._tensor(tokens[self._real])  # [tokens]
        self.report_of_token = self._tensor(self._real.nonzero()[0])  # [tokens]
        self.lengths = self._tensor(np.ascontiguousarray(lengths))  # [studies, tries]

    @property
    def inputs(self) -> Tensor:
        """[studies * tries, steps]: the token before each target. The end token also starts a report."""
        return self._tensor(self._inputs)

    @cached_property
    def by_study(self) -> Slots:
        """[studies * the most tokens that one has]."""
        return Slots.in_groups(self._real.reshape(self.studies, -1).sum(1), self._device)

    @cached_property
    def by_length(self) -> tuple[Slots, list[tuple[int, int]]]:
        """Groups of reports of like length, one after another, and each group's [reports, steps].

        Padded to the longest of all, a few long reports would make attention several times the work.
        """
        lengths = self._real.sum(1)
        count = min(LENGTH_GROUPS, len(np.unique(lengths)))
        order = np.argsort(lengths, kind="stable")
        shapes = [(len(group), int(lengths[group[-1]])) for group in np.array_split(order, count)]
        widths = np.repeat([steps for _, steps in shapes], [reports for reports, _ in shapes])
        starts = (widths.cumsum() - widths)[order.argsort()]
        index = (starts[:, None] + np.arange(self.steps))[self._real]
        return Slots(self._tensor(index), int(widths.sum()), in_order=bool((np.diff(order) == 1).all())), shapes

    @cached_property
    def tree(self) -> PrefixTree:
        node = np.zeros(len(self._real), np.int64)
        node_of_token = np.zeros(self._real.shape, np.int64)
        kinds, widths, edges = int(self._inputs.max()) + 1, list[int](), []
        for step, alive in enumerate(self._real.T):
            distinct, node[alive] = np.unique(node[alive] * kinds + self._inputs[alive, step], return_inverse=True)
            node_of_token[:, step] = node + sum(widths)
            widths.append(len(distinct))
            edges.append(distinct)
        parents, words = np.divmod(np.concatenate(edges), kinds)
        depths = np.repeat(np.arange(self.steps), widths)
        return PrefixTree(widths, *map(self._tensor, (parents, words, depths, node_of_token[self._real])))

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
