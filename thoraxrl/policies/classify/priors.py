"""Supervised pretraining of the prior agents: loss = Σ cross-entropy(each prior's logit, the label)."""

from torch import Tensor

from thoraxrl.policies.classify.losses import prior_loss
from thoraxrl.policies.classify.rollout import RolloutRule
from thoraxrl.policies.update import UpdateRequest, UpdateResult


class PriorPretraining(RolloutRule):
    def loss(self, request: UpdateRequest) -> tuple[Tensor, UpdateResult]:
        rollout = self.rollout(request, priors_only=True)
        present, labelled = rollout.targets > 0, rollout.targets >= 0
        return (prior_loss(rollout.logits, present) * labelled).sum(), UpdateResult(int(rollout.mask.sum()))
