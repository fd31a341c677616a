"""An RLModule that lets RLlib's stock PPO read the observations of both environments."""

from typing import Any

import torch
import torch.nn.functional as F
from gymnasium import spaces
from ray.rllib.core import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchMultiCategorical
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, nn

from thoraxrl.data.vocabulary import END

GRID, WIDTH = 16, 128


class SmallActorCritic(TorchRLModule, ValueFunctionAPI):
    """An MLP on a thumbnail of the first view and, for a report, on the last token and its position."""

    def setup(self) -> None:
        actions = self.action_space
        choices = int(actions.n if isinstance(actions, spaces.Discrete) else actions.nvec.sum())
        if isinstance(actions, spaces.MultiDiscrete):
            self.action_dist_cls = TorchMultiCategorical.get_partial_dist_cls(input_lens=actions.nvec.tolist())
        self.image = nn.Linear(GRID * GRID, WIDTH)
        if "tokens" in self.observation_space.spaces:
            self.last_token = nn.Embedding(choices, WIDTH)
            self.position = nn.Embedding(self.observation_space["tokens"].shape[0] + 1, WIDTH)
        self.trunk = nn.Sequential(nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
        self.policy, self.value = nn.Linear(WIDTH, choices), nn.Linear(WIDTH, 1)

    def _embed(self, observations: dict[str, Tensor]) -> Tensor:
        thumbnail = F.adaptive_avg_pool2d(observations["images"][:, :1].float(), GRID).flatten(1)
        hidden = self.image(F.layer_norm(thumbnail, thumbnail.shape[-1:]))
        if "tokens" in observations:
            tokens = observations["tokens"].long()
            length = (tokens != END).sum(1)
            last = tokens[torch.arange(len(tokens)), (length - 1).clamp(min=0)]
            hidden = hidden + self.last_token(last) + self.position(length)
        return self.trunk(hidden)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        return {Columns.ACTION_DIST_INPUTS: self.policy(self._embed(batch[Columns.OBS]))}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> Tensor:
        return self.value(self._embed(batch[Columns.OBS]))[:, 0]
