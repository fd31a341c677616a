"""The classifier's RLModule."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from ray.rllib.core.rl_module.apis import TargetNetworkAPI
from torch import Tensor, nn

from thoraxrl.agents.classifier.network import Classifier
from thoraxrl.agents.views import Views
from thoraxrl.policies.module import NetworkModule


class ClassifierModule(NetworkModule, TargetNetworkAPI):
    """All the agents are one module, because RLlib would step a backbone shared by two modules twice."""

    TASK = "classify"

    network: Classifier

    def setup(self) -> None:
        super().setup()
        self.make_target_networks()

    def make_target_networks(self) -> None:
        # The state is the backbone's features, so the earlier weights are those of the agents alone.
        self.target = copy.deepcopy(self.network.team).requires_grad_(False)
        self.target.probe_share = 0

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.network.team, self.target)]

    @torch.no_grad()
    def forward_target(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """max_a Q_target(s, a), for each study, agent and label."""
        with self.compute.autocast():
            return {"values": self.target.eval()(batch["features"]).q_values.amax(-1)}

    def action_logits(self, views: Views, observations: Mapping[str, Tensor]) -> Tensor:
        return self.network(views).q_values.reshape(-1, *self.action_space.shape, 2)

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        features = self.features(batch["views"], batch["trains_backbone"], with_copy=False)
        with self.compute.autocast():
            output = self.network.team(features, batch["priors_only"])
        return {**output._asdict(), "features": features.data.detach()}
