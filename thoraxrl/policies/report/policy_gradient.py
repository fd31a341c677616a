"""REINFORCE with a baseline: loss = -Σ (reward - baseline) · log p(sampled report | the images)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.writer.decoding import GREEDY, Sequences, policy_logits, sample
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.data.vocabulary import END
from thoraxrl.envs.base import Info
from thoraxrl.policies.report.decisions import DecidingRule, Generators
from thoraxrl.policies.report.losses import compute_advantages, normalise_advantages, weighted_nll
from thoraxrl.policies.update import UpdateRequest, UpdateResult

# With no grammar to forbid it, a report that departs from the decisions loses about as much as a perfect one earns.
UNGROUNDED_PENALTY = 1.0


class PolicyGradient(DecidingRule):
    def loss(self, request: UpdateRequest) -> tuple[Tensor, UpdateResult]:
        # No dropout: the samples and their gradient must come from the same policy.
        writer, settings, generators = self.network.eval(), self.recipe.policy_gradient, request.episode_generators()
        observations, infos = self.envs.reset(request.keys)
        views = self.augmented_views(observations, generators)
        features = self.module.features(views, self.trains_backbone(request))
        calls, probabilities = self.decide(request, features, infos, generators)

        # A study's samples share its decisions, so the words are credited only with what they can change.
        with self.compute.autocast():
            encoded = writer.encode_with(features, calls)
            played = sample(writer, encoded, self.sampling_noise(generators), calls)
        with torch.no_grad():  # A reward may be a network.
            rewards = self.envs.play(*played)
        if probabilities is not None:
            self.learn_values(request, features, probabilities, rewards[:, : settings.samples], generators)
        penalties = UNGROUNDED_PENALTY * self.task.ungrounded(played, calls, writer.spec)
        advantages = compute_advantages(rewards - penalties, settings.baseline)
        if settings.even_advantages:
            advantages = normalise_advantages(advantages)

        samples = played.first(settings.samples)
        # With no advantage there is nothing to learn, so such a sample is cut to one token.
        sequences, weights = Sequences(samples.tokens, np.where(advantages == 0, 1, samples.lengths)), advantages
        if settings.cross_entropy_weight:
            sequences = sequences.followed_by(self.task.reference_sequences(infos, writer.spec, calls))
            weights = np.column_stack([advantages, self.reference_weights(request, infos, calls)])
        loss = self.weighted_nll_of(sequences, weights, encoded, calls)
        return loss, UpdateResult(advantages.size, _statistics(samples, rewards[:, : settings.samples], advantages))

    def sampling_noise(self, generators: Generators) -> np.ndarray:
        """[studies, reports, tokens]. With the greedy baseline, each study's last report is the greedy one."""
        settings, steps = self.recipe.policy_gradient, self.network.spec.text.token_limit
        noise = np.stack([random.random((settings.samples, steps)) for random in generators])
        return np.pad(noise, ((0, 0), (0, int(settings.baseline == "greedy")), (0, 0)), constant_values=GREEDY)

    def reference_weights(self, request: UpdateRequest, infos: Sequence[Info], calls: Tensor | None) -> np.ndarray:
        """[studies]: the weight of each reference's log-likelihood."""
        settings = self.recipe.policy_gradient
        weights = np.full(len(infos), settings.reference_weight(request.progress) * settings.samples)
        # A reference that differs from the calls would teach the writer to ignore them. A grounded one never does.
        if calls is not None and not self.network.spec.stated_as:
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
