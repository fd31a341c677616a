"""The findings that an RL update states, and what it learns about stating them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.probe import folds_of
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.decoding import sample
from thoraxrl.envs.base import Info
from thoraxrl.envs.batch import patients_of
from thoraxrl.policies.report.finding_values import choose_flips, regression_sums
from thoraxrl.policies.update import UpdateRequest, UpdateRule

# A fixed threshold varies in training, so that rare findings are practised and it can be changed afterwards.
THRESHOLD_FACTORS = (0.2, 1.2)

Generators = Sequence[np.random.Generator]


class DecidingRule(UpdateRule):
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
    def learn_values(
        self,
        request: UpdateRequest,
        features: Views,
        probabilities: Tensor,
        rewards: np.ndarray,
        generators: Generators,
    ) -> None:
        """`rewards` [studies, samples] are those of reports written as decided."""
        classifier, regression = self.network.finding_classifier, self.module.value_regression
        calls, seen = classifier.decide(probabilities).cpu().numpy(), probabilities.cpu().numpy()
        flips = choose_flips(seen, self.recipe.policy_gradient.flips, generators)
        flipped = self.rewards_for(features, calls[:, None] ^ np.eye(calls.shape[1], dtype=bool)[flips], generators)
        # From pairwise differences, equal rewards give exactly 0.
        changes = (flipped[:, :, None] - rewards[:, None]).mean(-1)
        gains = np.where(np.take_along_axis(calls, flips, axis=1), -changes, changes)
        if request.update == 0:
            regression.restart(classifier.values)
        sums = self.learner.sum_over_learners(regression_sums(flips, seen, gains), request)
        classifier.values.copy_(regression.add(sums))

    def rewards_for(self, features: Views, decisions: np.ndarray, generators: Generators) -> np.ndarray:
        """[studies, tries]: the reward of one sampled report for each of `decisions` [studies, tries, findings]."""
        writer, (studies, tries, _) = self.network, decisions.shape
        calls = torch.from_numpy(decisions).transpose(0, 1).flatten(0, 1).to(self.compute.device)
        noise = np.stack([random.random((tries, writer.spec.text.token_limit)) for random in generators], axis=1)
        with self.compute.autocast():
            encoded = writer.encode_with(features.repeated(tries), calls)
            tokens, lengths = sample(writer, encoded, noise.reshape(len(calls), 1, -1), calls)
        return self.envs.play(tokens.reshape(tries, studies, -1).swapaxes(0, 1), lengths.reshape(tries, studies).T)
