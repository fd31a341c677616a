"""The RLModule and the Learner that both tasks build on.

Rollouts run inside the Learner, so neither pixels nor weights cross the driver during training.
"""

import math
import zlib
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import Tensor, distributed

from thoraxrl.agents.compute import Compute
from thoraxrl.agents.settings import Device
from thoraxrl.agents.views import Views
from thoraxrl.envs.base import Observation
from thoraxrl.envs.batch import Key
from thoraxrl.errors import TrainingError
from thoraxrl.policies.augment import augment
from thoraxrl.policies.inheritance import initial_network
from thoraxrl.policies.observing import observe, open_envs
from thoraxrl.policies.optimiser import StageOptimiser
from thoraxrl.policies.start_up import hide_false_alarms
from thoraxrl.policies.survey import survey
from thoraxrl.policies.task import Task

hide_false_alarms()


class Work(NamedTuple):
    """What the driver asks of a learner for one update."""

    stage: str
    update: int
    updates: int
    keys: list[Key]
    replayed: list[Any]
    """For each key, the experience to repeat, or None for a new episode."""
    counts: bool = True
    """False for a learner with no share of a small batch, which must still join the all-reduce."""

    def shard(self, rank: int, learners: int) -> "Work":
        share = slice(rank, None, learners) if rank < len(self.keys) else slice(1)
        return self._replace(keys=self.keys[share], replayed=self.replayed[share], counts=rank < len(self.keys))

    def generator(self, seed: int, purpose: str) -> np.random.Generator:
        """No generator lives from one update to the next, so none has to be saved."""
        return np.random.default_rng([seed, self.update, *f"{self.stage} {purpose}".encode()])


@dataclass
class Result:
    count: int = 0
    """The tokens, reports or labels that the loss is a mean over."""
    sums: dict[str, float] = field(default_factory=dict)
    experiences: list[Any] = field(default_factory=list)


@dataclass
class Rollout(Result):
    batch: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, Any] = field(default_factory=dict)


class NetworkModule(TorchRLModule):
    """`model_config` holds the run's `recipe` and the network's `blueprint`."""

    compute = Compute(torch.device("cpu"), torch.float32)

    def setup(self) -> None:
        recipe, blueprint = self.model_config["recipe"], self.model_config["blueprint"]
        torch.manual_seed(recipe.seed)
        self.network, self.inheritance = initial_network(recipe, blueprint)

    def features(self, batch: dict[str, Any]) -> Views:
        with torch.set_grad_enabled(batch["trains_backbone"]):
            return self.network.backbone(batch["views"])


class RolloutLearner(TorchLearner):
    _device: torch.device

    def build(self) -> None:
        self.task: Task[Any, Any] = self.config.learner_config_dict["task"]
        self.recipe = self.task.recipe
        if self.config.num_learners == 0:
            self.config.num_gpus_per_learner = 0  # Or RLlib would start a cluster to ask which GPU is ours.
        self._open = ExitStack()
        super().build()
        self.policy.compute = self.compute
        self._open_envs()
        survey(self.network, self.task, self.envs, self.compute)

    def shutdown(self) -> None:
        if hasattr(self, "_open"):
            self._open.close()

    def _open_envs(self) -> None:
        self._open.close()
        frozen, blueprint = self.network.backbone if self.recipe.backbone.frozen else None, self.network.blueprint
        train, validation = (self.task.env_maker(split, blueprint) for split in ("train", "validation"))
        unchanging = None if self.recipe.augment.changes_pixels else frozen
        self.envs = self._open.enter_context(open_envs(train, self.compute, unchanging))
        self._validation_envs = self._open.enter_context(open_envs(validation.for_scoring, self.compute, frozen))

    def _make_module(self) -> Any:
        hardware = self.recipe.hardware
        own_choice: Device = "cpu" if hardware.gpus_per_learner == 0 else hardware.device
        if self.config.num_learners:
            self.compute = Compute.choose(self._device, hardware.precision)
        else:
            self.compute = Compute.choose(own_choice, hardware.precision)
        self._device = self.compute.device
        return super()._make_module()

    @property
    def policy(self) -> Any:
        """For acting and for state only: a gradient taken through it would skip the all-reduce."""
        return self.module[DEFAULT_MODULE_ID].unwrapped()

    @property
    def network(self) -> Any:
        return self.policy.network

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.optimiser = StageOptimiser(self.network)
        self.register_optimizer(module_id=module_id, optimizer=self.optimiser.adam, params=self.optimiser.parameters)

    def rollout(self, work: Work) -> Rollout:
        """Act in the environments, and return what the loss needs."""
        raise NotImplementedError

    def update(self, work: Work, **kwargs: Any) -> Result:
        self.optimiser.prepare(self.recipe.stage(work.stage), work.update, work.updates)
        torch.manual_seed(int(work.generator(self.recipe.seed, f"dropout {self._learner_index}").integers(2**62)))
        rollout = self.rollout(work)
        losses = self.compute_losses(
            fwd_out={DEFAULT_MODULE_ID: rollout.outputs}, batch={DEFAULT_MODULE_ID: rollout.batch}
        )
        loss = losses[DEFAULT_MODULE_ID]
        gradients = self.compute_gradients({DEFAULT_MODULE_ID: loss * self._weight(rollout.count, work.counts)})
        # RLlib would set such gradients to zero and carry on.
        if not math.isfinite(self.optimiser.measure_gradients()):
            advice = f"Try a lower {work.stage}.learning_rate."
            if not math.isfinite(rollout.sums.get("reward", 0)):
                advice = "The environment gave a reward that is not finite."
            raise TrainingError(
                f"The loss or its gradient is not finite at update {work.update + 1} of the {work.stage} stage "
                f"(loss {loss.item() / max(1, rollout.count):.4g}). {advice}"
            )
        self.apply_gradients(gradients)
        if not work.counts:
            return Result()
        return Result(rollout.count, {"loss": loss.item(), **rollout.sums}, rollout.experiences)

    def apply_gradients(self, gradients_dict: Any) -> None:
        self.optimiser.step()

    def _weight(self, count: int, counts: bool) -> float:
        """Turns this learner's sum into its part of the mean over all learners, which DDP then averages."""
        learners, total = max(1, self.config.num_learners), torch.tensor(count * counts)
        if learners > 1:
            total = total.to(self.device)
            distributed.all_reduce(total)
        return counts * learners / max(1, int(total))

    def forward_train(self, work: Work, **batch: Any) -> dict[str, Any]:
        batch["trains_backbone"] = self.recipe.stage(work.stage).backbone_factor > 0
        return self.module[DEFAULT_MODULE_ID].forward_train(batch)

    def generators(self, work: Work) -> list[np.random.Generator]:
        """One for each episode, so that what it draws does not depend on which learner has it."""
        stage = zlib.crc32(work.stage.encode())
        return [np.random.default_rng([key.seed, stage, work.update]) for key in work.keys]

    def augmented(self, observations: Sequence[Observation], generators: Sequence[np.random.Generator]) -> Views:
        return augment(observe(self.envs, observations, self.compute), self.recipe.augment, generators)

    def validate(self, stage: str, batches: Sequence[Sequence[Key]]) -> list[list[Any]]:
        """The records of each batch."""
        if self.network.probe and not self.recipe.backbone.frozen:  # The features have moved from under it.
            self.network.probe.studies_seen.zero_()
            survey(self.network, self.task, self.envs, self.compute)
        return [self.task.assess(self.network, self._validation_envs, [keys], self.compute, stage) for keys in batches]

    def network_weights(self) -> dict[str, Tensor]:
        return _on_cpu(self.network.state_dict())

    def training_state(self) -> dict[str, dict[str, Tensor]]:
        return {"module": _on_cpu(self.policy.state_dict()), "optimiser": _on_cpu(self.optimiser.state())}

    def restore_training_state(self, state: dict[str, dict[str, Tensor]]) -> None:
        self.policy.load_state_dict(state["module"])
        self.optimiser.restore(state["optimiser"])
        self._open_envs()  # Cached features go by the weights, which may have just changed.


def _on_cpu(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: t.detach().to("cpu", copy=True, memory_format=torch.contiguous_format) for name, t in tensors.items()}
