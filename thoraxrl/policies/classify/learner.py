"""The classifier's RLModule and Learner."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from torch import Tensor, nn

from thoraxrl.agents.classifier import MAIN, Classifier
from thoraxrl.agents.views import Views
from thoraxrl.policies.classify.episodes import Episodes, Turn
from thoraxrl.policies.classify.exploration import choose_calls, epsilon_at
from thoraxrl.policies.classify.losses import asymmetric_loss, cross_entropy, temporal_difference_loss
from thoraxrl.policies.classify.replay import Experience
from thoraxrl.policies.learner import NetworkModule, Rollout, RolloutLearner, Work
from thoraxrl.policies.recipe import ClassifyRecipe


class ClassifierModule(NetworkModule, TargetNetworkAPI):
    """All the agents are one module, because RLlib would step a backbone shared by two modules twice."""

    network: Classifier

    def setup(self) -> None:
        super().setup()
        self.make_target_networks()

    def make_target_networks(self) -> None:
        # The state is the backbone's features, so the earlier weights are those of the agents alone.
        self.target = copy.deepcopy(self.network.team).requires_grad_(False)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.network.team, self.target)]

    @torch.no_grad()
    def forward_target(self, batch: dict[str, Any]) -> dict[str, Any]:
        """The value of each study's best calls, by the earlier weights."""
        with self.compute.autocast():
            return {"values": self.target.eval()(self.network.backbone(batch["views"])).q_values.amax(-1)}

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {"actions": (self.network.eval()(batch["views"]).q_gaps > 0).long()}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        with self.compute.autocast():
            features = self.features(batch)
            verdicts = self.network.team(features, batch["priors_only"])
        return {**verdicts._asdict(), "features": features.data.detach()}


class ClassifierLearner(RolloutLearner):
    recipe: ClassifyRecipe

    def rollout(self, work: Work) -> Rollout:
        """One pass of the backbone over a study serves its calls, its losses and the TD target before it."""
        td, priors_only = self.recipe.td, work.stage == "priors"
        if not priors_only and work.update % td.target_every == 0:
            for online, target in self.policy.get_target_network_pairs():
                target.load_state_dict(online.state_dict())
        episodes, generators = Episodes(self.envs, work.keys), self.generators(work)
        turns, outputs, states = [], [], []
        while episodes.rows:
            views = self.augmented(episodes.observations, [generators[row] for row in episodes.rows])
            output = self.forward_train(work, views=views, priors_only=priors_only)
            q_gaps = output["q_values"].detach().diff()[..., 0].cpu().numpy()
            turns.append(self._act(episodes, q_gaps, work, generators))
            outputs.append(output)
            states.append(views.holding(output["features"]))

        arrays = {name: _joined(turns, name) for name in ("targets", "calls", "rewards", "mask")}
        rollout = Rollout(count=int(arrays["mask"].sum()))
        rollout.batch = {name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()}
        rollout.outputs = {name: torch.cat([each[name] for each in outputs]) for name in ("logits", "q_values")}
        rollout.batch["stage"] = work.stage
        if not priors_only:
            bootstraps = td.td_weight and td.discount
            rollout.batch["next_values"] = self._next_values(turns, states, generators) if bootstraps else 0
            rollout.experiences = _experiences(turns, work)
            rollout.sums = self._call_sums(arrays)
        return rollout

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        td, logits = self.recipe.td, fwd_out["logits"]
        present, labelled = batch["targets"] > 0, batch["targets"] >= 0
        supervised = cross_entropy(logits[:, MAIN + 1 :], present[:, None]).sum(1)
        if batch["stage"] == "priors":
            return (supervised * labelled).sum()
        supervised = supervised + asymmetric_loss(logits[:, MAIN], present, td.focus_positive, td.focus_negative)
        td_errors = temporal_difference_loss(
            fwd_out["q_values"], batch["calls"], batch["rewards"], batch["next_values"], td.discount
        ).sum(1)
        return (td.supervised_weight * supervised * labelled + td.td_weight * td_errors * batch["mask"]).sum()

    def _act(
        self, episodes: Episodes, q_gaps: np.ndarray, work: Work, generators: Sequence[np.random.Generator]
    ) -> Turn:
        """New episodes explore. Replayed ones repeat their calls, and keep the rewards that those earned."""
        td, number = self.recipe.td, episodes.turns
        epsilon = epsilon_at(work.update / work.updates, td.epsilon_min)
        replayed = [work.replayed[row] for row in episodes.rows]
        calls = [
            past.calls[number] if past else choose_calls(gaps, epsilon, td.exploration, generators[row])
            for row, past, gaps in zip(episodes.rows, replayed, q_gaps, strict=True)
        ]
        turn = episodes.step(np.stack(calls))
        for place, past in enumerate(replayed):
            if past:
                turn.rewards[place] = past.rewards[number]
        return turn

    def _next_values(
        self, turns: Sequence[Turn], states: Sequence[Views], generators: Sequence[np.random.Generator]
    ) -> Tensor:
        """[studies, agents, labels]: the value of what followed each study; 0 where its episode terminated."""
        steps = [(row, end) for turn in turns for row, end in zip(turn.rows, turn.outcomes, strict=True)]
        values = torch.zeros(len(steps), *turns[0].calls.shape[1:], device=self.device)
        if going_on := [place for place, (_, end) in enumerate(steps) if not end.ended]:
            later = Views(torch.cat([s.data for s in states[1:]]), [n for s in states[1:] for n in s.counts])
            values[going_on] = self.policy.forward_target({"views": later})["values"]
        if cut := [place for place, (_, end) in enumerate(steps) if end.truncated and not end.terminated]:
            final = self.augmented([steps[p][1].observation for p in cut], [generators[steps[p][0]] for p in cut])
            values[cut] = self.policy.forward_target({"views": final})["values"]
        return values

    def _call_sums(self, arrays: dict[str, np.ndarray]) -> dict[str, float]:
        """The paper's rule almost never tries "present" for a rare label, so each label's share is logged."""
        labels = self.network.blueprint.labels
        called = (arrays["calls"][:, MAIN] * arrays["mask"]).sum(0) * len(labels)
        shares = {f"called/{label}": float(count) for label, count in zip(labels, called, strict=True)}
        return {"reward": float(arrays["rewards"][:, MAIN].sum()), **shares}


def _joined(turns: Sequence[Turn], field: str) -> np.ndarray:
    return np.concatenate([getattr(turn, field) for turn in turns])


def _experiences(turns: Sequence[Turn], work: Work) -> list[Experience]:
    rows, calls, rewards = (_joined(turns, field) for field in ("rows", "calls", "rewards"))
    return [
        Experience(key, calls[rows == row].astype(np.int8), rewards[rows == row])
        for row, key in enumerate(work.keys)
        if work.replayed[row] is None
    ]
