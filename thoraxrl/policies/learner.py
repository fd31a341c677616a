"""The Learner that both tasks build on.

It plays its own episodes, so neither pixels nor weights cross the driver during training.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar

import torch
from ray.rllib.core import COMPONENT_OPTIMIZER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.utils.framework import get_device
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME
from torch import Tensor, distributed

from thoraxrl.agents.compute import Compute, explaining_memory
from thoraxrl.envs.batch import EpisodeSummary, Key
from thoraxrl.envs.features import FeatureEnvBatch
from thoraxrl.errors import TrainingError
from thoraxrl.policies.callbacks import EpisodeCallbacks
from thoraxrl.policies.gradients import MeanGradient
from thoraxrl.policies.module import copied_to_cpu
from thoraxrl.policies.optimiser import StageOptimiser
from thoraxrl.policies.ray_internals import WithoutDdp
from thoraxrl.policies.update import UpdateRequest, UpdateResult, UpdateRule
from thoraxrl.progress import say
from thoraxrl.tasks.observing import open_envs
from thoraxrl.tasks.statistics import fit_feature_statistics, fit_probe
from thoraxrl.tasks.task import Task

Losses = Iterator[tuple[Tensor, UpdateResult]]
Accumulated = tuple[MeanGradient, list[UpdateResult]]


class RolloutLearner(WithoutDdp, TorchLearner):
    RULES: ClassVar[dict[str, type[UpdateRule]]]
    """The update rule of each stage."""

    def build(self) -> None:
        self.task: Task[Any, Any] = self.config.learner_config_dict["task"]
        self.recipe, self._open = self.task.recipe, ExitStack()
        is_remote, hardware = self.config.num_learners > 0, self.recipe.hardware
        self.rank = distributed.get_rank() if is_remote else 0
        on_gpu = is_remote and self.config.num_gpus_per_learner and torch.cuda.is_available()
        # Otherwise RLlib would start a cluster to ask which GPU is ours, or take any of Ray's GPUs for CUDA's.
        if not on_gpu:
            self.config.num_gpus_per_learner = 0
        stays_on_cpu = hardware.gpus_per_learner == 0 or (is_remote and not on_gpu and hardware.device == "auto")
        device: Any = "cpu" if stays_on_cpu else get_device(self.config, 1) if on_gpu else hardware.device
        self.compute = Compute.choose(device, hardware.precision)
        self.compute = self.compute.in_step_with(self.from_each_learner(self.compute))
        super().build()
        self.policy.compute = self.compute
        self._micro_batches: dict[str, int] = {}
        self.policy.to(self.compute.device)
        if self.config.num_learners > 1:  # A plug-in may draw its first weights from a generator of its own.
            for weight in self.policy.parameters():
                distributed.broadcast(first := weight.detach().contiguous(), 0)
                weight.detach().copy_(first)
        self.rules = {stage: rule(self) for stage, rule in self.RULES.items()}
        self.train_callbacks = EpisodeCallbacks(self.config, self.policy, self.rank, in_evaluation=False)
        self.validation_callbacks = EpisodeCallbacks(self.config, self.policy, self.rank, in_evaluation=True)
        self.reopen_envs()

    def cache_features(self, splits: Collection[str]) -> list[str]:
        """Every learner must call it. Returns those of the `splits` that are observed through features."""
        both = {"train": self.envs, "validation": self._validation_envs}
        cached = {name: envs for name, envs in both.items() if name in splits and isinstance(envs, FeatureEnvBatch)}
        for envs in cached.values():
            envs.cache_all(self.rank, self.from_each_learner)
        return list(cached)

    def fit_statistics(self) -> None:
        """What is measured on the training studies before the first update."""
        fit_feature_statistics(self.network, self.task, self.envs, self.compute)

    def from_each_learner(self, own: Any) -> list[Any]:
        """Every learner must call it."""
        gathered = [own] * max(1, self.config.num_learners)
        if len(gathered) > 1:
            distributed.all_gather_object(gathered, own)
        return gathered

    @property
    def policy(self) -> Any:
        return self.module[DEFAULT_MODULE_ID]

    @property
    def network(self) -> Any:
        return self.policy.network

    def forward_train(self, **batch: Any) -> dict[str, Any]:
        return self.policy.forward_train(batch)

    def update(self, request: UpdateRequest, **kwargs: Any) -> UpdateResult:
        """The gradient steps on one batch: one, unless the stage's rule asks for more."""
        timesteps, rule = {NUM_ENV_STEPS_SAMPLED_LIFETIME: request.env_steps}, self.rules[request.stage]
        self.optimiser.prepare(self.recipe.stage(request.stage), request.update, request.total_updates)
        self.before_gradient_based_update(timesteps=timesteps)

        parts, losses, first = self._first_pass(request)
        results = self._gradient_step(request, *first)
        with explaining_memory(f"Set a low {request.stage}.micro_batch_size."):
            for _ in range(1, rule.iterations):
                results += self._gradient_step(request, *self._accumulate(parts, losses))
        rule.after_update(request)

        self.after_gradient_based_update(timesteps=timesteps)
        return UpdateResult.combine(results)

    def _first_pass(self, request: UpdateRequest) -> tuple[list[UpdateRequest], list[Losses], Accumulated]:
        """A share that does not fit in memory starts again in twice as many micro-batches, as do those after it."""
        rule, stage = self.rules[request.stage], request.stage
        while True:
            count = min(len(request.keys), max(request.micro_batches, self._micro_batches.get(stage, 1)))
            torch.manual_seed(int(request.generator(self.recipe.seed, f"dropout {self.rank}").integers(2**62)))
            self.envs.take_finished()
            rule.before_update()
            parts = [request.shard(part, count) for part in range(count)]
            losses = [rule.losses(part) for part in parts]
            try:
                return parts, losses, self._accumulate(parts, losses)
            except torch.OutOfMemoryError:
                if count == len(request.keys):
                    raise
            self._micro_batches[stage] = min(2 * count, len(request.keys))
            say(f"The GPU ran out of memory, so each {stage} batch now goes in {self._micro_batches[stage]} parts.")
            self.optimiser.adam.zero_grad()

    def _accumulate(self, parts: Sequence[UpdateRequest], losses: Sequence[Losses]) -> Accumulated:
        results, mean = [], MeanGradient()
        for part, own in zip(parts, losses, strict=True):
            with self.train_callbacks.sampling(new_seeds := part.new_seeds):
                total_loss, result = next(own)
            outputs = {DEFAULT_MODULE_ID: {"loss": total_loss / max(1, result.count)}}
            means = self.compute_losses(fwd_out=outputs, batch={DEFAULT_MODULE_ID: part._asdict()})
            gradients = self.compute_gradients(
                {name: self.optimiser.scaler.scale(each) for name, each in means.items()}
            )
            mean.add(gradients, 0 if part.is_padding else result.count)
            episodes = [episode for episode in self.envs.take_finished() if episode.seed in new_seeds]
            if not part.is_padding:
                sums = {"loss": total_loss.item(), **result.sums}
                results.append(replace(result, sums=sums, episodes=result.episodes + episodes))
        return mean, results

    def _gradient_step(
        self, request: UpdateRequest, mean: MeanGradient, results: list[UpdateResult]
    ) -> list[UpdateResult]:
        if self.config.num_learners > 1:
            mean.over_learners(self.optimiser.parameters)
        for weight, gradient in mean.gradients.items():
            weight.grad = gradient
        self._require_finite(request, UpdateResult.combine(results))
        self.apply_gradients(self.postprocess_gradients(mean.gradients))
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
        self.optimiser = StageOptimiser(self.network, self.compute)
        self.register_optimizer(module_id=module_id, optimizer=self.optimiser.adam, params=self.optimiser.parameters)

    def postprocess_gradients(self, gradients_dict: Any) -> Any:
        self.optimiser.clip_gradients()
        return gradients_dict

    def apply_gradients(self, gradients_dict: Any) -> None:
        for weight, gradient in gradients_dict.items():  # A subclass's `postprocess_gradients` may have replaced them.
            weight.grad = gradient
        self.optimiser.step()

    def fit_probe(self) -> None:
        if self.network.probe:
            fit_probe(self.network, self.task, self.envs, self.compute)

    def after_epoch(self, stage: str, epoch: int) -> None:
        """A probe starts afresh where the backbone's features have moved from under it."""
        if self.network.probe and self.recipe.backbone.moves_under_a_probe:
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
            self.reopen_envs()  # Cached features go by the weights, which may have just changed.

    def shutdown(self) -> None:
        if hasattr(self, "_open"):
            self._open.close()

    def reopen_envs(self) -> None:
        self._open.close()
        frozen = self.network.backbone if self.recipe.backbone.frozen else None
        train = self.train_callbacks.watch(self.task.env_maker("train", self.network.spec))
        validation = self.validation_callbacks.watch(self.task.env_maker("validation", self.network.spec).for_scoring)
        cached = None if self.recipe.augment.changes_pixels else frozen
        self.envs = self._open.enter_context(open_envs(train, self.compute, cached))
        self._validation_envs = self._open.enter_context(open_envs(validation, self.compute, frozen))

    def _require_finite(self, request: UpdateRequest, result: UpdateResult) -> None:
        """RLlib would set such gradients to zero and carry on."""
        loss, is_finite = result.sums.get("loss", 0), math.isfinite(self.optimiser.measure_gradients())
        if is_finite or (math.isfinite(loss) and self.optimiser.scaler.get_scale() > 1):
            return
        advice = f"Try a lower {request.stage}.learning_rate"
        advice += ", or hardware.precision=float32." if self.compute.dtype == torch.float16 else "."
        if not math.isfinite(result.sums.get("reward", 0)):
            advice = "The environment gave a reward that is not finite."
        raise TrainingError(
            f"The loss or its gradient is not finite at update {request.update + 1} of the {request.stage} stage "
            f"(loss {result.sums.get('loss', math.nan) / max(1, result.count):.4g}). {advice}"
        )
