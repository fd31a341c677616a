"""The Learner that both tasks build on.

It plays its own episodes, so neither pixels nor weights cross the driver during training.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar

import torch
from ray.rllib.core import COMPONENT_OPTIMIZER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor, distributed

from thoraxrl.agents.compute import Compute
from thoraxrl.envs.batch import EpisodeSummary, Key
from thoraxrl.errors import TrainingError
from thoraxrl.policies.callbacks import EpisodeCallbacks
from thoraxrl.policies.module import copied_to_cpu
from thoraxrl.policies.optimiser import StageOptimiser
from thoraxrl.policies.update import UpdateRequest, UpdateResult, UpdateRule
from thoraxrl.tasks.observing import open_envs
from thoraxrl.tasks.statistics import fit_feature_statistics, fit_probe
from thoraxrl.tasks.task import Task


class RolloutLearner(TorchLearner):
    RULES: ClassVar[dict[str, type[UpdateRule]]]
    """The update rule of each stage."""

    def build(self) -> None:
        self.task: Task[Any, Any] = self.config.learner_config_dict["task"]
        self.recipe, self._open = self.task.recipe, ExitStack()
        is_remote, hardware = self.config.num_learners > 0, self.recipe.hardware
        self.rank = distributed.get_rank() if is_remote else 0
        if not is_remote:
            self.config.num_gpus_per_learner = 0  # Or RLlib would start a cluster to ask which GPU is ours.
        super().build()
        device: Any = self.device if is_remote else "cpu" if hardware.gpus_per_learner == 0 else hardware.device
        self.policy.compute = self.compute = Compute.choose(device, hardware.precision)
        self.policy.to(self.compute.device)
        self.rules = {stage: rule(self) for stage, rule in self.RULES.items()}
        self.train_callbacks = EpisodeCallbacks(self.config, self.policy, self.rank, in_evaluation=False)
        self.validation_callbacks = EpisodeCallbacks(self.config, self.policy, self.rank, in_evaluation=True)
        self._open_envs()
        fit_feature_statistics(self.network, self.task, self.envs, self.compute)

    @property
    def policy(self) -> Any:
        """The RLModule itself. A loss must end in `forward_train`, or its gradients are not averaged."""
        return self.module[DEFAULT_MODULE_ID].unwrapped()

    @property
    def network(self) -> Any:
        return self.policy.network

    def forward_train(self, **batch: Any) -> dict[str, Any]:
        return self.module[DEFAULT_MODULE_ID].forward_train(batch)

    def update(self, request: UpdateRequest, **kwargs: Any) -> UpdateResult:
        """The gradient steps on one batch: one, unless the stage's rule asks for more."""
        timesteps, rule = {NUM_ENV_STEPS_SAMPLED_LIFETIME: request.env_steps}, self.rules[request.stage]
        self.optimiser.prepare(self.recipe.stage(request.stage), request.update, request.total_updates)
        torch.manual_seed(int(request.generator(self.recipe.seed, f"dropout {self.rank}").integers(2**62)))
        self.before_gradient_based_update(timesteps=timesteps)

        self.envs.take_finished()
        parts = [request.shard(part, request.micro_batches) for part in range(request.micro_batches)]
        losses = [rule.losses(part) for part in parts]
        results = [result for _ in range(rule.iterations) for result in self._gradient_step(parts, losses)]
        rule.after_update(request)

        self.after_gradient_based_update(timesteps=timesteps)
        return UpdateResult.combine(results)

    def _gradient_step(
        self, parts: Sequence[UpdateRequest], losses: Sequence[Iterator[tuple[Tensor, UpdateResult]]]
    ) -> list[UpdateResult]:
        """Each micro-batch's gradient counts by its share of all the tokens, reports or labels."""
        results, mean, seen = [], dict[Any, Tensor | None](), 0
        for part, own in zip(parts, losses, strict=True):
            with self.train_callbacks.sampling(new_seeds := part.new_seeds):
                total_loss, result = next(own)
            count = int(self.sum_over_learners(torch.tensor(result.count), part))
            # This learner's part of the mean over all learners, which DDP then averages.
            weight = 0 if part.is_padding else max(1, self.config.num_learners) / max(1, count)
            outputs, batch = {DEFAULT_MODULE_ID: {"loss": total_loss * weight}}, {DEFAULT_MODULE_ID: part._asdict()}
            gradients = self.compute_gradients(self.compute_losses(fwd_out=outputs, batch=batch))
            mean = _running_mean(mean, gradients, count / max(1, seen + count)) if mean else gradients
            seen += count
            episodes = [episode for episode in self.envs.take_finished() if episode.seed in new_seeds]
            if not part.is_padding:
                sums = {"loss": total_loss.item(), **result.sums}
                results.append(replace(result, sums=sums, episodes=result.episodes + episodes))
        for parameter, gradient in mean.items():
            parameter.grad = gradient
        self._require_finite(parts[0], UpdateResult.combine(results))
        self.apply_gradients(self.postprocess_gradients(mean))
        return results

    def compute_loss_for_module(self, *, module_id: str, config: Any, batch: Any, fwd_out: dict[str, Any]) -> Tensor:
        """The update rule's mean loss. A subclass can add a term of its own to it."""
        return fwd_out["loss"]

    def sum_over_learners(self, own: Tensor, request: UpdateRequest) -> Tensor:
        """Every learner must call it, also one that only pads."""
        total = own * (not request.is_padding)
        if self.config.num_learners > 1:
            distributed.all_reduce(total := total.to(self.compute.device))
        return total

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self.optimiser = StageOptimiser(self.network)
        self.register_optimizer(module_id=module_id, optimizer=self.optimiser.adam, params=self.optimiser.parameters)

    def postprocess_gradients(self, gradients_dict: Any) -> Any:
        self.optimiser.clip_gradients()
        return gradients_dict

    def apply_gradients(self, gradients_dict: Any) -> None:
        for weight, gradient in gradients_dict.items():  # A subclass's `postprocess_gradients` may have replaced them.
            weight.grad = gradient
        self.optimiser.adam.step()

    def fit_probe(self) -> None:
        if self.network.probe:
            fit_probe(self.network, self.task, self.envs, self.compute)

    def after_epoch(self, stage: str, epoch: int) -> None:
        """A probe starts afresh where the backbone's features have moved from under it."""
        if self.network.probe and not self.recipe.backbone.frozen:
            self.network.probe.studies_seen.zero_()
            self.fit_probe()

    def validate(
        self, stage: str, batches: Sequence[Sequence[Key]], with_callbacks: bool
    ) -> tuple[list[list[Any]], list[EpisodeSummary]]:
        """The predictions for each batch, and the episodes that made them."""
        envs = self._validation_envs
        with self.validation_callbacks.sampling(None if with_callbacks else set()):
            predictions = [self.task.run_policy(self.network, envs, [keys], self.compute, stage) for keys in batches]
        return predictions, envs.take_finished()

    def network_weights(self) -> dict[str, Tensor]:
        return copied_to_cpu(self.network.state_dict())

    def get_state(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        """The optimiser's moments go by their weights' names, as they do in a checkpoint."""
        state = super().get_state(*arguments, **options)
        if COMPONENT_OPTIMIZER in state:
            state[COMPONENT_OPTIMIZER] = copied_to_cpu(self.optimiser.state())
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state({name: part for name, part in state.items() if name != COMPONENT_OPTIMIZER})
        if COMPONENT_OPTIMIZER in state:
            self.optimiser.restore(state[COMPONENT_OPTIMIZER])
        if COMPONENT_RL_MODULE in state:
            self._open_envs()  # Cached features go by the weights, which may have just changed.

    def shutdown(self) -> None:
        if hasattr(self, "_open"):
            self._open.close()

    def _open_envs(self) -> None:
        self._open.close()
        frozen = self.network.backbone if self.recipe.backbone.frozen else None
        train = self.train_callbacks.watch(self.task.env_maker("train", self.network.spec))
        validation = self.validation_callbacks.watch(self.task.env_maker("validation", self.network.spec).for_scoring)
        cached = None if self.recipe.augment.changes_pixels else frozen
        self.envs = self._open.enter_context(open_envs(train, self.compute, cached))
        self._validation_envs = self._open.enter_context(open_envs(validation, self.compute, frozen))

    def _require_finite(self, request: UpdateRequest, result: UpdateResult) -> None:
        """RLlib would set such gradients to zero and carry on."""
        if math.isfinite(self.optimiser.measure_gradients()):
            return
        advice = f"Try a lower {request.stage}.learning_rate."
        if not math.isfinite(result.sums.get("reward", 0)):
            advice = "The environment gave a reward that is not finite."
        raise TrainingError(
            f"The loss or its gradient is not finite at update {request.update + 1} of the {request.stage} stage "
            f"(loss {result.sums.get('loss', math.nan) / max(1, result.count):.4g}). {advice}"
        )


def _running_mean(
    mean: dict[Any, Tensor | None], gradients: dict[Any, Tensor | None], share: float
) -> dict[Any, Tensor | None]:
    """A weight that a micro-batch did not use has no gradient there, which counts as 0."""
    for weight, new in gradients.items():
        if (old := mean[weight]) is None:
            mean[weight] = new if new is None else new * share
        else:
            mean[weight] = old.mul_(1 - share) if new is None else old.lerp_(new, share)
    return mean
