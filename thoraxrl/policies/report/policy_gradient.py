"""REINFORCE with a baseline: loss = -Σ (reward - baseline) · log p(sampled report | the images)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.decoding import GREEDY, Sequences, policy_logits, sample
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.vocabulary import END
from thoraxrl.envs.base import Info
from thoraxrl.policies.report.losses import compute_advantages, normalise_advantages, weighted_nll
from thoraxrl.policies.update import UpdateRequest, UpdateResult, UpdateRule
from thoraxrl.tasks.report.task import reference_sequences

# Thresholds vary in training, so that rare findings are practised and the threshold can be changed afterwards.
THRESHOLD_FACTORS = (0.2, 1.2)

Generators = Sequence[np.random.Generator]


class PolicyGradient(UpdateRule):
    def loss(self, request: UpdateRequest) -> tuple[Tensor, UpdateResult]:
        # No dropout: the samples and their gradient must come from the same policy.
        writer, settings, generators = self.network.eval(), self.recipe.policy_gradient, request.episode_generators()
        observations, infos = self.envs.reset(request.keys)
        encoded, calls = self.encode(request, self.augmented_views(observations, generators), generators)

        with self.compute.autocast():
            played = sample(writer, encoded, self.sampling_noise(generators), calls)
        with torch.no_grad():  # A reward may be a network.
            rewards = self.envs.play(*played)
        advantages = compute_advantages(rewards, settings.baseline)
        if settings.even_advantages:
            advantages = normalise_advantages(advantages)

        samples = played.first(settings.samples)
        # With no advantage there is nothing to learn, so such a sample is cut to one token.
        sequences, weights = Sequences(samples.tokens, np.where(advantages == 0, 1, samples.lengths)), advantages
        if settings.cross_entropy_weight:
            sequences = sequences.followed_by(reference_sequences(infos, writer.spec))
            weights = np.column_stack([advantages, self.reference_weights(request, infos, calls)])
        loss = self.weighted_nll_of(sequences, weights, encoded, calls)
        return loss, UpdateResult(advantages.size, _statistics(samples, rewards[:, : settings.samples], advantages))

    def encode(self, request: UpdateRequest, views: Views, generators: Generators) -> tuple[Any, Tensor | None]:
        """The encoded studies and, where the writer calls findings first, its calls [studies, findings]."""
        with self.compute.autocast():
            features, calls = self.module.features(views, self.trains_backbone(request)), None
            if self.network.finding_classifier is not None:
                factors = [[random.uniform(*THRESHOLD_FACTORS)] for random in generators]
                thresholds = self.recipe.decoding.finding_threshold * torch.tensor(factors, device=self.compute.device)
                calls = self.network.finding_classifier(features, thresholds) > 0.5
            return self.network.encode_with(features, calls), calls

    def sampling_noise(self, generators: Generators) -> np.ndarray:
        """[studies, reports, tokens]. With the greedy baseline, each study's last report is the greedy one."""
        settings, steps = self.recipe.policy_gradient, self.network.spec.text.token_limit
        noise = np.stack([random.random((settings.samples, steps)) for random in generators])
        return np.pad(noise, ((0, 0), (0, int(settings.baseline == "greedy")), (0, 0)), constant_values=GREEDY)

    def reference_weights(self, request: UpdateRequest, infos: Sequence[Info], calls: Tensor | None) -> np.ndarray:
        """[studies]: the weight of each reference's log-likelihood."""
        settings = self.recipe.policy_gradient
        weights = np.full(len(infos), settings.reference_weight(request.progress) * settings.samples)
        if calls is not None:  # A reference that differs from the calls would teach the writer to ignore them.
            weights *= (calls == self.task.reference_findings(infos, self.network)).all(1).cpu().numpy()
        return weights

    def weighted_nll_of(self, sequences: Sequences, weights: np.ndarray, encoded: Any, calls: Tensor | None) -> Tensor:
        """-Σ weight · log p(sequence), for `weights` [studies, sequences]."""
        reports = Reports(*sequences, self.compute.device)
        logits = self.learner.forward_train(encoded=encoded, reports=reports)["logits"]
        # A reference may hold <unk>, or a sentence, that the policy never writes. So only samples are constrained.
        is_sample = reports.report_of_token % reports.tries < self.recipe.policy_gradient.samples
        logits = policy_logits(self.network, logits, reports, calls).where(is_sample[:, None], logits)
        token_weights = torch.from_numpy(weights.ravel()).to(logits)[reports.report_of_token]
        return weighted_nll(logits, reports.targets, token_weights)


def _statistics(samples: Sequences, rewards: np.ndarray, advantages: np.ndarray) -> dict[str, float]:
    return {
        "reward": float(rewards.sum()),
        "length": int((samples.tokens != END).sum()),
        "cut_off": int((samples.tokens[..., -1] != END).sum()),
        "zero_advantage": int((advantages == 0).sum()),
    }
