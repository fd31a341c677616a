"""What the driver asks of a learner for one gradient step, the rule that answers it, and what comes back."""

import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from thoraxrl.agents.views import Views
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import EnvBatch, EpisodeSummary, Key
from thoraxrl.tasks.augment import augment
from thoraxrl.tasks.observing import observe


class UpdateRequest(NamedTuple):
    stage: str
    update: int
    """Its number within the stage, from 0."""
    total_updates: int
    keys: list[Key]
    """One for each episode."""
    replayed: list[Any]
    """For each key, the experience to repeat, or None for a new episode."""
    env_steps: int = 0
    """Those sampled so far in the run."""
    is_padding: bool = False
    """True for a learner with no share of a small batch, which must still join the all-reduce."""
    micro_batches: int = 1
    """The passes that each learner splits its share into."""

    @property
    def progress(self) -> float:
        return self.update / self.total_updates

    @property
    def new_seeds(self) -> set[int]:
        """Those of the episodes that count as sampled."""
        pairs = () if self.is_padding else zip(self.keys, self.replayed, strict=True)
        return {key.seed for key, past in pairs if past is None}

    def shard(self, rank: int, learners: int) -> UpdateRequest:
        is_padding = rank >= len(self.keys)
        share = slice(1) if is_padding else slice(rank, None, learners)
        return self._replace(
            keys=self.keys[share], replayed=self.replayed[share], is_padding=is_padding or self.is_padding
        )

    def generator(self, seed: int, purpose: str) -> np.random.Generator:
        """No generator lives from one update to the next, so none has to be saved."""
        return np.random.default_rng([seed, self.update, *f"{self.stage} {purpose}".encode()])

    def episode_generators(self) -> list[np.random.Generator]:
        """One for each episode, so that what it draws does not depend on which learner has it."""
        stage = zlib.crc32(self.stage.encode())
        return [np.random.default_rng([key.seed, stage, self.update]) for key in self.keys]


@dataclass
class UpdateResult:
    count: int = 0
    """The tokens, reports or labels that the loss is a mean over."""
    sums: dict[str, float] = field(default_factory=dict)
    """Figures for the history. Each is divided there by its entry in `counts`, or else by `count`."""
    experiences: list[Any] = field(default_factory=list)
    """For the replay buffer."""
    episodes: list[EpisodeSummary] = field(default_factory=list)
    counts: dict[str, float] = field(default_factory=dict)

    def with_means(self, count: int, sums: dict[str, float]) -> UpdateResult:
        """With further figures, each a sum of `count` values."""
        return replace(self, sums=self.sums | sums, counts=self.counts | dict.fromkeys(sums, count))

    @classmethod
    def combine(cls, results: Sequence[UpdateResult]) -> UpdateResult:
        return cls(
            sum(result.count for result in results),
            add_sums(result.sums for result in results),
            [experience for result in results for experience in result.experiences],
            [episode for result in results for episode in result.episodes],
            add_sums(result.counts for result in results),
        )


class UpdateRule:
    """How one stage learns. A subclass defines `loss` or, to take several steps on one batch, `losses`."""

    iterations = 1

    def __init__(self, learner: Any) -> None:
        self.learner, self.task, self.recipe = learner, learner.task, learner.recipe
        self.module, self.network, self.compute = learner.policy, learner.network, learner.compute

    @property
    def envs(self) -> EnvBatch:
        return self.learner.envs

    def loss(self, request: UpdateRequest) -> tuple[Tensor, UpdateResult]:
        """The loss as a sum. The learner divides it by the result's `count`, added up over all learners."""
        raise NotImplementedError

    def losses(self, request: UpdateRequest) -> Iterator[tuple[Tensor, UpdateResult]]:
        """One for each of the `iterations`. The optimiser steps between them."""
        yield self.loss(request)

    def before_update(self) -> None:
        """An update that ran out of memory starts again here."""

    def after_update(self, request: UpdateRequest) -> None:
        """For what is learnt without gradients."""

    def augmented_views(self, observations: Sequence[Observation], generators: Sequence[np.random.Generator]) -> Views:
        return augment(observe(self.envs, observations, self.compute), self.recipe.augment, generators)

    def trains_backbone(self, request: UpdateRequest) -> bool:
        return self.recipe.stage(request.stage).backbone_factor > 0


def add_sums(sums: Iterable[dict[str, float]]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for each in sums:
        total.update(each)
    return dict(total)
