"""How the built-in agents read an observation's further keys: as one token for each."""

import math
import zlib
from collections.abc import Mapping
from itertools import accumulate, chain, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl.agents.settings import Extra
from thoraxrl.agents.views import Views
from thoraxrl.data.text import tokenise

# Words are hashed, so that none is stored with the model.
WORD_BUCKETS = 4096


class ExtrasEncoder(nn.Module):
    def __init__(self, extras: Mapping[str, Extra], width: int) -> None:
        super().__init__()
        self._names = list(extras)
        self.parts = nn.ModuleList(_Text(width) if each.is_text else _Numbers(each, width) for each in extras.values())

    def forward(self, views: Views) -> Tensor:
        """[studies, extras, width]."""
        return torch.stack([part(views.extras[name]) for name, part in zip(self._names, self.parts, strict=True)], 1)


class _Numbers(nn.Linear):
    def __init__(self, extra: Extra, width: int) -> None:
        super().__init__(math.prod(extra.shape or ()), width)
        self.usual = nn.Buffer(torch.tensor(extra.mean), persistent=False)
        self.spread = nn.Buffer(torch.tensor(extra.spread), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        """NaN is an unknown value, and counts as the usual one."""
        return super().forward(((values.reshape(len(values), -1) - self.usual) / self.spread).nan_to_num()).float()


class _Text(nn.Module):
    """A bag of words and pairs of words. The pairs keep a finding together with its "no"."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(WORD_BUCKETS, width, mode="mean")

    def forward(self, texts: list[str]) -> Tensor:
        each = [[*(words := ["", *tokenise(text)]), *map(" ".join, pairwise(words))] for text in texts]
        buckets = [zlib.crc32(term.encode(errors="replace")) % WORD_BUCKETS for term in chain(*each)]
        starts = [0, *accumulate(map(len, each[:-1]))]
        means = self.bag(*(torch.tensor(part, device=self.bag.weight.device) for part in (buckets, starts)))
        return F.layer_norm(means, means.shape[-1:]).float()  # Or a long text would fade to nothing.


def with_usual_extras(views: Views, extras: Mapping[str, Extra]) -> Views:
    """Where only images are given, a text is empty and a number is its mean in training."""
    studies, usual = len(views.counts), dict[str, Tensor | list[str]]()
    for name in extras.keys() - views.extras.keys():
        if (shape := extras[name].shape) is None:
            usual[name] = [""] * studies
        else:
            mean = torch.tensor(extras[name].mean, device=views.data.device).expand(studies, math.prod(shape))
            usual[name] = mean.reshape(studies, *shape)
    return Views(views.data, views.counts, {**usual, **views.extras})
