"""The findings that an RL update states, and what it learns about stating them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.probe import folds_of
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer import Writer
from thoraxrl.agents.writer.decoding import Draws, Sequences, sample
from thoraxrl.envs.base import Info
from thoraxrl.envs.batch import patients_of
from thoraxrl.policies.report.finding_values import choose_flips, regression_sums
from thoraxrl.policies.update import UpdateRequest, UpdateRule

# A fixed threshold varies in training, so that rare findings are practised and it can be changed afterwards.
THRESHOLD_FACTORS = (0.2, 1.2)

Generators = Sequence[np.random.Generator]


class DecidingRule(UpdateRule):
    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self._flip_sums: list[Tensor] = []

    def before_update(self) -> None:
        self._flip_sums = []

    def encode(self, writer: Writer, features: Views, calls: Tensor | None) -> Any:
        with self.compute.autocast():
            return writer.encode_with(features, calls)

    def sample(self, encoded: Any, noise: np.ndarray, calls: Tensor | None, record: list[Draws]) -> Sequences:
        settings = self.recipe.policy_gradient
        with self.compute.autocast():
            return sample(self.network, encoded, noise, calls, settings.temperature, settings.top_p, record)

    @torch.no_grad()
    def decide(
        self, request: UpdateRequest, features: Views, infos: Sequence[Info], generators: Generators
    ) -> tuple[Tensor | None, Tensor | None]:
        """The findings to state [studies, findings] and, where their values are to be learnt, their probabilities."""
        classifier, threshold = self.network.finding_classifier, self.recipe.decoding.finding_threshold
        if classifier is None:
            return None, None
        if threshold is not None:
            factors = torch.tensor([[random.uniform(*THRESHOLD_FACTORS)] for random in generators])
            return classifier.probe(features).sigmoid() > threshold * factors.to(self.compute.device), None
        # The probe is too sure of the studies that it was fitted to, so each is read by a fit that left it out.
        probabilities = classifier.probe.held_out(features, folds_of(patients_of(request.keys, infos))).sigmoid()
        return classifier.decide(probabilities), probabilities

    @torch.no_grad()
    def sample_with_flips(
        self, features: Views, probabilities: Tensor, noise: np.ndarray, generators: Generators, record: list[Draws]
    ) -> tuple[Sequences, np.ndarray]:
        """A study's reports for `noise`, as decided, and then one for each of its flips, which are returned too.

        They are written in one pass, whose time goes by its steps more than by its reports.
        """
        (studies, tries, steps), calls = noise.shape, self.network.finding_classifier.decide(probabilities)
        flips = choose_flips(probabilities.cpu().numpy(), self.recipe.policy_gradient.flips, generators)
        changes = np.pad(np.eye(calls.shape[1], dtype=bool)[flips], ((0, 0), (tries, 0), (0, 0)))
        decisions = (calls[:, None] ^ torch.from_numpy(changes).to(calls.device)).flatten(0, 1)
        noise = np.hstack([noise, np.stack([random.random((flips.shape[1], steps)) for random in generators])])
        encoded = self.encode(self.network, features.repeated(noise.shape[1]), decisions)
        tokens, lengths = self.sample(encoded, noise.reshape(-1, 1, steps), decisions, record)
        return Sequences(tokens.reshape(studies, -1, steps), lengths.reshape(studies, -1)), flips

    def learn_from_flips(
        self, request: UpdateRequest, flips: np.ndarray, probabilities: Tensor, rewards: np.ndarray
    ) -> None:
        """`rewards` [studies, reports] are those of `sample_with_flips`' reports."""
        calls, seen = self.network.finding_classifier.decide(probabilities).cpu().numpy(), probabilities.cpu().numpy()
        decided, flipped = rewards[:, : self.recipe.policy_gradient.samples], rewards[:, -flips.shape[1] :]
        # From pairwise differences, equal rewards give exactly 0.
        changes = (flipped[:, :, None] - decided[:, None]).mean(-1)
        gains = np.where(np.take_along_axis(calls, flips, axis=1), -changes, changes)
        self._flip_sums.append(regression_sums(flips, seen, gains) * (not request.is_padding))

    @torch.no_grad()
    def after_update(self, request: UpdateRequest) -> None:
        """The values change only now, so that every micro-batch was decided by the same ones."""
        if not self._flip_sums:
            return
        classifier, regression = self.network.finding_classifier, self.module.value_regression
        sums = torch.stack(self._flip_sums).sum(0)
        if request.update == 0:
            regression.restart(classifier.values)
        classifier.values.copy_(regression.add(self.learner.sum_over_learners(sums, request)))
