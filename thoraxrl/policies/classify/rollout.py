"""Playing classification episodes with ε-greedy calls, and keeping the outputs for the loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.views import Views
from thoraxrl.policies.classify.exploration import choose_calls, epsilon_at
from thoraxrl.policies.update import UpdateRequest, UpdateRule
from thoraxrl.tasks.classify.episodes import Episodes, Transition


@dataclass
class Rollout:
    """The tensors have a row for each study: first every episode's first study, then the second ones, and so on."""

    logits: Tensor  # [studies, agents, labels]
    q_values: Tensor  # [studies, agents, labels, 2]
    targets: Tensor  # [studies, labels]
    calls: Tensor  # [studies, agents, labels]
    rewards: Tensor  # [studies, agents, labels]
    mask: Tensor  # [studies, labels]
    transitions: list[Transition]
    states: list[Views]
    """The backbone's features at each step."""
    generators: list[np.random.Generator]


class RolloutRule(UpdateRule):
    def rollout(self, request: UpdateRequest, priors_only: bool) -> Rollout:
        """One pass of the backbone over a study serves its calls, its losses and the TD target before it."""
        self.network.train()
        episodes, generators = Episodes(self.envs, request.keys), request.episode_generators()
        options = {"priors_only": priors_only, "trains_backbone": self.trains_backbone(request)}
        transitions, outputs, states = [], [], []
        while episodes.rows:
            views = self.augmented_views(episodes.observations, [generators[row] for row in episodes.rows])
            output = self.learner.forward_train(views=views, **options)
            q_gaps = output["q_values"].detach().diff()[..., 0].cpu().numpy()
            transitions.append(self._act(episodes, q_gaps, request, generators))
            outputs.append(output)
            states.append(views.holding(output["features"]))
        logits, q_values = (torch.cat([output[name] for output in outputs]) for name in ("logits", "q_values"))
        played = {
            name: torch.from_numpy(concatenated(transitions, name)).to(self.compute.device)
            for name in ("targets", "calls", "rewards", "mask")
        }
        return Rollout(logits, q_values, **played, transitions=transitions, states=states, generators=generators)

    def _act(
        self, episodes: Episodes, q_gaps: np.ndarray, request: UpdateRequest, generators: Sequence[np.random.Generator]
    ) -> Transition:
        """New episodes explore. Replayed ones repeat their calls, and keep the rewards that those earned."""
        td, step = self.recipe.td, episodes.steps
        epsilon = epsilon_at(request.progress, td.epsilon_min, td.epsilon_start)
        replayed = [request.replayed[row] for row in episodes.rows]
        calls = [
            past.calls[step] if past else self._explore(gaps, epsilon, generators[row])
            for row, past, gaps in zip(episodes.rows, replayed, q_gaps, strict=True)
        ]
        transition = episodes.step(np.stack(calls))
        for place, past in enumerate(replayed):
            if past:
                transition.rewards[place] = past.rewards[step]
        return transition

    def _explore(self, gaps: np.ndarray, epsilon: float, random: np.random.Generator) -> np.ndarray:
        """The paper's rule ranks findings, so a decision is always explored on its own."""
        calls, findings = np.zeros(gaps.shape, bool), np.array(self.network.spec.is_finding)
        calls[:, findings] = choose_calls(gaps[:, findings], epsilon, self.recipe.td.exploration, random)
        if not findings.all():
            calls[:, ~findings] = choose_calls(gaps[:, ~findings], epsilon, "per_label", random)
        return calls


def concatenated(transitions: Sequence[Transition], field: str) -> np.ndarray:
    return np.concatenate([getattr(transition, field) for transition in transitions])
