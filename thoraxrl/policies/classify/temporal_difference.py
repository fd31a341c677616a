"""DQN for each agent and label, beside the supervised losses (equation 3 of the classifier's paper).

loss = td_weight * (reward + discount * max Q_target(next study) - Q(study, call))² / 2
     + supervised_weight * (the priors' cross-entropy + the main agent's asymmetric loss)
"""

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.classifier.network import MAIN
from thoraxrl.agents.views import Views
from thoraxrl.policies.classify.losses import asymmetric_loss, prior_loss, temporal_difference_loss
from thoraxrl.policies.classify.replay import Experience
from thoraxrl.policies.classify.rollout import Rollout, RolloutRule, concatenated
from thoraxrl.policies.update import UpdateRequest, UpdateResult


class TemporalDifference(RolloutRule):
    def loss(self, request: UpdateRequest) -> tuple[Tensor, UpdateResult]:
        td = self.recipe.td
        if request.update % td.target_every == 0:
            for online, target in self.module.get_target_network_pairs():
                target.load_state_dict(online.state_dict())
        rollout = self.rollout(request, priors_only=False)
        next_values = self.next_values(rollout) if td.td_weight and td.discount else torch.zeros_like(rollout.rewards)
        rewards = self.task.scaled_rewards(concatenated(rollout.transitions, "rewards"), self.network.spec)

        logits, present, labelled = rollout.logits, rollout.targets > 0, rollout.targets >= 0
        supervised = prior_loss(logits, present)
        supervised = supervised + asymmetric_loss(logits[:, MAIN], present, td.focus_positive, td.focus_negative)
        td_loss = temporal_difference_loss(
            rollout.q_values,
            rollout.calls,
            torch.from_numpy(rewards).to(next_values),
            next_values,
            td.discount,
            self.recipe.classifier.q_logits,
        )
        loss = (td.supervision * supervised * labelled + td.td_weight * td_loss.sum(1) * rollout.mask).sum()
        return loss, UpdateResult(int(rollout.mask.sum()), self._statistics(rollout), _experiences(rollout, request))

    def next_values(self, rollout: Rollout) -> Tensor:
        """[studies, agents, labels]: the target network's value of the next study, if the episode goes on."""
        steps = [(row, step) for each in rollout.transitions for row, step in zip(each.rows, each.steps, strict=True)]
        values, spec = torch.zeros_like(rollout.rewards), self.network.spec
        if spec.classifier.q_logits:  # An episode that has ended earns 0, which need not be the lowest reward.
            values += torch.from_numpy(self.task.scaled_rewards(np.zeros(len(spec.labels)), spec)).to(values).logit()
        if going_on := [place for place, (_, step) in enumerate(steps) if not step.ended]:
            features = Views.concatenate(rollout.states[1:])
            values[going_on] = self.module.forward_target({"features": features})["values"]
        if cut := [place for place, (_, step) in enumerate(steps) if step.truncated and not step.terminated]:
            rows, final = zip(*(steps[place] for place in cut), strict=True)
            views = self.augmented_views([step.observation for step in final], [rollout.generators[r] for r in rows])
            features = self.module.features(views, with_gradients=False, with_copy=False)
            values[cut] = self.module.forward_target({"features": features})["values"]
        return values

    def _statistics(self, rollout: Rollout) -> dict[str, float]:
        """The paper's rule almost never tries "present" for a rare label, so each label's share is logged."""
        calls, rewards, mask = (concatenated(rollout.transitions, name) for name in ("calls", "rewards", "mask"))
        labels = self.network.spec.labels
        called = (calls[:, MAIN] * mask).sum(0) * len(labels)
        shares = {f"called/{label}": float(count) for label, count in zip(labels, called, strict=True)}
        return {"reward": float(rewards[:, MAIN].sum()), **shares}


def _experiences(rollout: Rollout, request: UpdateRequest) -> list[Experience]:
    rows, calls, rewards = (concatenated(rollout.transitions, name) for name in ("rows", "calls", "rewards"))
    return [
        Experience(key, calls[rows == row].astype(np.int8), rewards[rows == row])
        for row, key in enumerate(request.keys)
        if request.replayed[row] is None
    ]
