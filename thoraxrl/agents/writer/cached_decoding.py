"""The memory writer's keys, values and memory of the words so far."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.layers import Context, attention, merge_heads, split_heads
from thoraxrl.agents.writer.base import compacts
from thoraxrl.agents.writer.prefixes import Runs, Slots

if TYPE_CHECKING:
    from thoraxrl.agents.writer.memory_writer import MemoryWriter

KEPT_SHARE = 0.7
LONGEST_RUN = 6  # All runs are padded to the longest for attention.


class Queries(NamedTuple):
    """The tokens that a decoder layer gives outputs for. All of them give keys and values."""

    attend_to_words: Callable[[Tensor], Tensor]  # from every token's query, key and value
    by_study: Slots
    tokens: Tensor | None = None  # None for all, as it must be under a relational memory


class CachedDecoding:
    """It takes either `step` or, if its `longest_run` is above 1, `feed`. Finished reports leave it now and then."""

    def __init__(self, writer: MemoryWriter, contexts: list[Context], tries: int) -> None:
        if contexts[0].keys.is_cpu:  # `attention` would otherwise convert them again for each token.
            contexts = [
                Context(keys.float().contiguous(), values.float().contiguous(), mask) for keys, values, mask in contexts
            ]
        studies, heads, _, head_width = (keys := contexts[0].keys).shape
        self._writer, self._contexts, self._tries, self._device = writer, contexts, tries, keys.device
        self._cache = keys.new_empty(len(contexts), 2, studies * tries, heads, writer.spec.text.token_limit, head_width)
        self._filled, self._has_beams = 0, False
        self._rows, self._studies = np.arange(studies * tries), np.arange(studies)  # those that are still held
        self._memories = None if writer.memory is None else writer.memory.initial()
        self._prefix_of_row = torch.zeros(studies * tries, dtype=torch.long, device=self._device)
        self.longest_run = LONGEST_RUN if writer.memory is None else 1

    def step(self, previous: Tensor, rows: Tensor) -> Tensor:
        """Where it pays, rows with equal prefixes share one memory."""
        writer, position = self._writer, self._filled
        parents, prefixes = self._prefix_of_row[rows], torch.arange(len(rows), device=self._device)
        if compacts(self._device) and self._memories is not None:
            kinds = writer.embedding.num_embeddings
            edges, prefixes = torch.unique(parents * kinds + previous, return_inverse=True)
            parents, previous = edges // kinds, edges % kinds
        self._prefix_of_row[rows] = prefixes
        words = writer.embed(previous, position)
        if writer.memory is not None and self._memories is not None:
            self._memories = writer.memory(self._memories.index_select(0, parents), words)

        held = by_study = Slots(rows, len(self._rows))
        if compacts(self._device) and not self._has_beams:  # A finished beam's row may be used again.
            places, studies = self._keep(rows.cpu().numpy())
            held, by_study = Slots(self._tensor(places), len(self._rows)), self._by_study(studies)
        self._filled += 1

        def attend_to_words(cache: Tensor, projected: Tensor) -> Tensor:
            parts = split_heads(held.pad(projected).view(len(self._rows), 3, 1, -1), writer.settings.heads)
            cache[..., position : position + 1, :] = parts[:, 1:].transpose(0, 1)
            return held.unpad(attention(parts[:, 0], *cache[..., : position + 1, :]))

        queries = [Queries(partial(attend_to_words, cache), by_study) for cache in self._layers()]
        return writer.decode(words, self._memories, prefixes, self._contexts, queries)

    def feed(self, runs: Runs) -> Tensor:
        """The hidden state of each run's last token. The last layer takes only keys and values from the others."""
        places, studies = (each.repeat(runs.counts) for each in self._keep(runs.rows))
        positions, ends = runs.positions, runs.counts.cumsum() - 1
        filled, self._filled = self._filled, max(self._filled, int(positions.max()) + 1)
        self._layers()[..., filled : self._filled, :] = 0  # A mask would not hide a NaN.
        *earlier, last = self._cache
        # Where each token's keys and values go, head by head, in a layer's cache.
        _, rows, heads, steps, _ = last.shape
        lines = ((np.arange(2)[:, None] * rows + places[:, None, None]) * heads + np.arange(heads)) * steps
        index = self._tensor((lines + positions[:, None, None]).ravel())

        attend, by_study = partial(self._attend, index, *self._asking(places, positions), None), self._by_study(studies)
        queries = [Queries(partial(attend, cache), by_study) for cache in earlier]
        kept = self._tensor(ends)
        attend = partial(self._attend, index, *self._asking(places[ends], positions[ends]), kept, last)
        queries.append(Queries(attend, self._by_study(studies[ends]), kept))
        words = self._writer.embed(self._tensor(runs.tokens), self._tensor(positions))
        return self._writer.decode(words, None, torch.arange(len(words), device=self._device), self._contexts, queries)

    def _asking(self, places: np.ndarray, positions: np.ndarray) -> tuple[Slots, Tensor]:
        """These tokens' slots among the cache's rows, and the bias that hides what comes after each."""
        slots = Slots.in_groups(np.bincount(places, minlength=len(self._rows)), self._device)
        own = slots.pad(self._tensor(positions[:, None])).view(len(self._rows), 1, -1, 1)
        return slots, torch.where(torch.arange(self._filled, device=self._device) <= own, 0.0, -torch.inf)

    def _attend(
        self, index: Tensor, slots: Slots, bias: Tensor, kept: Tensor | None, cache: Tensor, projected: Tensor
    ) -> Tensor:
        width, heads = projected.shape[1] // 3, self._writer.settings.heads
        query, new = projected.split([width, 2 * width], dim=1)
        cache.view(-1, width // heads).index_copy_(0, index, new.reshape(len(index), -1).to(cache.dtype))
        query = slots.pad(query if kept is None else query.index_select(0, kept)).unflatten(0, (len(self._rows), -1))
        keys, values = cache[:, : len(self._rows), :, : self._filled]
        return slots.unpad(merge_heads(attention(split_heads(query, heads), keys, values, bias)))

    def reorder(self, parents: Tensor) -> None:
        self._has_beams = True
        filled = self._cache[..., : self._filled, :]
        if compacts(self._device):
            moved = (parents != torch.arange(len(parents))).nonzero()[:, 0]
            filled.index_copy_(2, moved, filled.index_select(2, parents[moved]))
        else:
            filled.copy_(filled[:, :, parents])
        self._prefix_of_row = self._prefix_of_row[parents]

    def _keep(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """No others will be fed again. Returns where each is in the cache, and where its study is in the contexts."""
        if self._filled and len(rows) <= KEPT_SHARE * len(self._rows):
            filled = self._cache[..., : self._filled, :]
            filled[:, :, : len(rows)] = filled.index_select(2, self._tensor(np.searchsorted(self._rows, rows)))
            self._rows, studies = rows, np.unique(rows // self._tries)
            kept, self._studies = self._tensor(np.searchsorted(self._studies, studies)), studies
            self._contexts = [context.of_studies(kept) for context in self._contexts]
        return np.searchsorted(self._rows, rows), np.searchsorted(self._studies, rows // self._tries)

    def _layers(self) -> Tensor:
        return self._cache[:, :, : len(self._rows)]

    def _by_study(self, studies: np.ndarray) -> Slots:
        return Slots.in_groups(np.bincount(studies, minlength=len(self._studies)), self._device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self._device)
