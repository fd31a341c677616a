"""A batch of studies, each with its own number of views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Patches(NamedTuple):
    tokens: Tensor  # [studies, views * patches, width]
    mask: Tensor | None  # [studies, views * patches], true for real patches; None when all are


@dataclass(frozen=True)
class Views:
    """Only the views that exist are held, so the backbone never runs on padding."""

    data: Tensor  # pixels [views, size, size] from 0 to 255, or features [views, height, width, channels]
    counts: list[int]
    extras: Mapping[str, Any] = field(default_factory=dict)
    """The observation's further keys: a list of strings, or a tensor [studies, ...]."""

    @staticmethod
    def concatenate(several: Sequence[Views]) -> Views:
        def joined(parts: list[Any]) -> Any:
            return torch.cat(parts) if isinstance(parts[0], Tensor) else list(chain(*parts))

        extras = {name: joined([each.extras[name] for each in several]) for name in several[0].extras}
        return Views(joined([each.data for each in several]), joined([each.counts for each in several]), extras)

    @property
    def are_pixels(self) -> bool:
        return self.data.ndim == 3

    def holding(self, data: Tensor) -> Views:
        return Views(data, self.counts, self.extras)

    def repeated(self, times: int) -> Views:
        """Each study so many times in a row."""
        extras = (
            {name: own[study : study + 1] for name, own in self.extras.items()} for study in range(len(self.counts))
        )
        studies = (
            Views(data, [len(data)], own) for data, own in zip(self.data.split(self.counts), extras, strict=True)
        )
        return Views.concatenate([study for study in studies for _ in range(times)])

    def joined(self) -> Patches:
        """Each study's patches in one sequence, view after view."""
        studies, most = len(self.counts), max(self.counts)
        per_view = self.data.flatten(1, 2)
        if min(self.counts) == most:
            return Patches(per_view.reshape(studies, -1, per_view.shape[-1]), None)
        present = torch.arange(most) < torch.tensor(self.counts)[:, None]
        slots = present.flatten().nonzero()[:, 0].to(per_view.device)
        padded = per_view.new_zeros(studies * most, *per_view.shape[1:]).index_copy(0, slots, per_view)
        mask = present.repeat_interleave(per_view.shape[1], dim=1).to(per_view.device)
        return Patches(padded.view(studies, -1, per_view.shape[-1]), mask)

    def mean(self) -> Tensor:
        """[studies, channels]: the mean over each study's patches."""
        tokens, _ = self.joined()
        patches = torch.tensor(self.counts, device=tokens.device) * self.data.shape[1] * self.data.shape[2]
        return tokens.sum(1, dtype=torch.float32) / patches[:, None]
