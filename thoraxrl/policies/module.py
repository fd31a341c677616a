"""The RLModule that both tasks build on: a network from `thoraxrl.agents`, behind RLlib's interface."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.spaces.space_utils import unbatch
from torch import Tensor

from thoraxrl.agents.compute import Compute
from thoraxrl.agents.views import Views
from thoraxrl.envs.extras import NOT_EXTRAS, extras_of
from thoraxrl.errors import UserError
from thoraxrl.policies.distributed.start_up import hide_false_alarms
from thoraxrl.registry import definition
from thoraxrl.tasks.inheritance import initial_network
from thoraxrl.tasks.observing import on_device

hide_false_alarms()


class NetworkModule(TorchRLModule):
    """`model_config` holds the network's `spec` and, in a learner, the `recipe` that says where its weights start."""

    TASK: ClassVar[str]

    compute = Compute(torch.device("cpu"), torch.float32)

    def setup(self) -> None:
        spec, recipe = self.model_config["spec"], self.model_config.get("recipe")
        if recipe is None:
            self.network = definition(self.TASK).network(spec, load_pretrained=False)
        else:
            torch.manual_seed(recipe.seed)
            self.network, self.inheritance = initial_network(recipe, spec)

    def action_logits(self, views: Views, observations: Mapping[str, Tensor]) -> Tensor:
        """[batch, *action shape, choices]."""
        raise NotImplementedError

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        """The greedy action for a batch of the environment's observations."""
        logits = self._logits_of(batch)
        return {Columns.ACTIONS: logits.argmax(-1), Columns.ACTION_DIST_INPUTS: logits.flatten(1)}

    def _forward_exploration(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Tensor]:
        logits = self._logits_of(batch)
        actions = torch.distributions.Categorical(logits=logits).sample()
        return {Columns.ACTIONS: actions, Columns.ACTION_DIST_INPUTS: logits.flatten(1)}

    def forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """RLlib's would turn dropout on, and that is for the update rule to decide."""
        return self._forward_train(batch, **kwargs)

    def features(self, views: Views, with_gradients: bool, with_copy: bool = True) -> Views:
        with torch.set_grad_enabled(with_gradients), self.compute.autocast():
            return self.network.backbone(views, with_copy)

    def get_state(self, *arguments: Any, **options: Any) -> dict[str, np.ndarray]:
        """Copies. RLlib's arrays would go on changing with the weights."""
        return {name: weight.numpy() for name, weight in copied_to_cpu(self.state_dict()).items()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """RLlib's would pass over missing and unknown weights."""
        self.load_state_dict({name: torch.tensor(np.asarray(weight)) for name, weight in state.items()})

    def get_ctor_args_and_kwargs(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Without the recipe, so that a saved module needs no pretrained weights and no earlier run."""
        arguments, options = super().get_ctor_args_and_kwargs()
        return arguments, options | {"model_config": {"spec": self.model_config["spec"]}}

    @torch.no_grad()
    def _logits_of(self, batch: dict[str, Any]) -> Tensor:
        size, device, given = self.network.spec.images.size, self.network.backbone.mean.device, batch.get(Columns.OBS)
        if not isinstance(given, Mapping) or np.shape(given.get("images", ()))[2:] != (size, size):
            raise UserError(
                f"batch['obs'] must be the environment's observation with a batch axis: a dict whose 'images' are "
                f"[batch, views, {size}, {size}]. To answer image files, use thoraxrl.load."
            )
        observations = {name: torch.as_tensor(given[name], device=device) for name in NOT_EXTRAS if name in given}
        images = observations["images"]
        present = observations.get("views", images.new_ones(images.shape[:2])) > 0
        rest = {name: _as_numpy(given[name]) for name in given.keys() - observations.keys()}
        extras = on_device(extras_of(unbatch(rest), self.observation_space), device) if rest else {}
        self.network.eval()
        return self.action_logits(Views(images[present], present.sum(1).tolist(), extras), observations)


def _as_numpy(values: Any) -> Any:
    if isinstance(values, Mapping):
        return {name: _as_numpy(each) for name, each in values.items()}
    return values.cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def copied_to_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()}
