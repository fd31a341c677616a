"""Teacher forcing: loss = -Σ log p(reference token | the tokens before it, the images)."""

import torch
from torch import Tensor

from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.envs.batch import EpisodeSummary
from thoraxrl.policies.report.losses import weighted_nll
from thoraxrl.policies.update import UpdateRequest, UpdateResult, UpdateRule


class CrossEntropy(UpdateRule):
    def loss(self, request: UpdateRequest) -> tuple[Tensor, UpdateResult]:
        writer, device = self.network.train(), self.compute.device
        observations, infos = self.envs.reset(request.keys)
        views = self.augmented_views(observations, request.episode_generators())
        findings = self.task.reference_findings(infos, writer)
        with self.compute.autocast():
            encoded = writer.encode_with(self.module.features(views, self.trains_backbone(request)), findings)

        references = self.task.reference_sequences(infos, writer.spec, findings)
        reports = Reports(references.tokens, references.lengths, device)
        logits = self.module.logits(self.learner.forward_train(encoded=encoded, reports=reports)["hidden_states"])
        weights = torch.ones(len(logits), device=device)
        loss = weighted_nll(logits, reports.targets, weights, self.recipe.cross_entropy.label_smoothing)

        lengths = references.lengths[:, 0].tolist()
        episodes = [EpisodeSummary(key.seed, length, None) for key, length in zip(request.keys, lengths, strict=True)]
        return loss, UpdateResult(sum(lengths), episodes=episodes)
