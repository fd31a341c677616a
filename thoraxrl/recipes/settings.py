"""Settings of the training stages and of the hardware that runs them."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from thoraxrl.agents.settings import Device, Precision
from thoraxrl.settings import Settings


class Stage(Settings):
    epochs: int = Field(10, ge=0, description="Passes over the training split; 0 skips the stage.")
    batch_size: int = Field(16, ge=1, description="New studies in each update, over all learners.")
    learning_rate: float = Field(1e-4, gt=0, description="AdamW's peak rate.")
    backbone_factor: float = Field(1.0, ge=0, description="The backbone's rate, as a multiple of that.")
    weight_decay: float = Field(0.01, ge=0, description="Decoupled; not applied to biases and norms.")
    schedule: Literal["cosine", "constant"] = Field("cosine", description="The rate after the warm-up.")
    warmup: float = Field(0.05, ge=0, lt=1, description="Share of the stage over which the rate rises.")
    gradient_clip: float | None = Field(1.0, gt=0, description="Largest norm of the gradient.")

    def rate(self, update: int, updates: int) -> float:
        rising = min(1, (update + 1) / max(1, self.warmup * updates))
        falling = (1 + math.cos(math.pi * update / updates)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * rising * falling


class CrossEntropyStage(Stage):
    label_smoothing: float = Field(0.0, ge=0, lt=1, description="Share of each target spread over all words.")


class PolicyGradientStage(Stage):
    baseline: Literal["greedy", "leave_one_out"] = Field(
        "greedy", description="The greedy report's reward, or the mean of the study's other samples."
    )
    samples: int = Field(1, ge=1, description="Reports sampled for each study.")
    even_advantages: bool = Field(False, description="Scale each study's advantages to about the same size.")
    cross_entropy_weight: float = Field(0.0, ge=0, description="Weight of the reference's own log-likelihood.")
    cross_entropy_end: float = Field(
        1.0, ge=0, description="The share of that weight left at the stage's end. A low share lets RL lead later on."
    )

    def reference_weight(self, progress: float) -> float:
        return self.cross_entropy_weight * self.cross_entropy_end**progress

    @model_validator(mode="after")
    def _has_others(self) -> Self:
        if self.baseline == "leave_one_out" and self.samples < 2:
            raise ValueError("the leave_one_out baseline needs samples of 2 or more")
        return self


class TemporalDifferenceStage(Stage):
    discount: float = Field(0.5, ge=0, lt=1, description="Weight of the next study's value in the TD target.")
    td_weight: float = Field(1.0, ge=0, description="Weight of the TD losses; 0 turns RL off.")
    supervised_weight: float = Field(1.0, ge=0, description="Weight of the supervised losses.")
    focus_positive: float = Field(0.0, ge=0, description="The asymmetric loss's exponent for present labels.")
    focus_negative: float = Field(1.0, ge=0, description="The asymmetric loss's exponent for absent labels.")
    exploration: Literal["swap_top", "per_label"] = Field(
        "swap_top", description="The paper's rule, or a random call for each label by itself."
    )
    epsilon_min: float = Field(0.2, ge=0, le=1, description="The chance of exploring falls from 1 to this.")
    replay_ratio: float = Field(1.0, ge=0, description="Replayed episodes for each new one in an update.")
    replay_capacity: int = Field(10_000, ge=1, description="Episodes kept for replay.")
    target_every: int = Field(20, ge=1, description="Updates between copies to the target network.")

    @model_validator(mode="after")
    def _has_a_loss(self) -> Self:
        if not (self.td_weight or self.supervised_weight):
            raise ValueError("td_weight and supervised_weight cannot both be 0")
        return self


class AugmentSettings(Settings):
    kind: Literal["none", "jitter", "randaugment"] = Field(
        "none", description="`jitter` is a small turn, zoom, shift and change of exposure."
    )
    flip: bool = Field(False, description="Mirror half of the studies. Reports say left and right, so not there.")
    one_view: float = Field(0.0, ge=0, le=1, description="The chance that a study shows only its first view.")

    @property
    def changes_pixels(self) -> bool:
        return self.kind != "none" or self.flip


class InheritanceSettings(Settings):
    run: str | None = Field(None, description="A run whose model this one starts from.")
    parts: Literal["all", "priors", "backbone"] = Field(
        "all", description="What to take. `priors` includes the backbone."
    )


class HardwareSettings(Settings):
    device: Device = Field("auto", description="`auto` is CUDA when present.")
    precision: Precision = Field("auto", description="`auto` is bfloat16 where the hardware has it.")
    learners: int = Field(1, ge=1, description="Processes that share each batch.")
    gpus_per_learner: float | None = Field(None, ge=0, le=1, description="Unset, 1 if there are GPUs.")
    cpus_per_learner: float | None = Field(None, gt=0, description="Unset, an equal share, at most 8.")
    address: str | None = Field(None, description="A running Ray cluster, as `auto` or `host:port`.")
    autoscaling: bool = Field(
        False, description="The cluster can grow, so do not refuse a request that it is too small for."
    )
    wait_seconds: float = Field(600, gt=0, description="How long to wait for a busy cluster to have room.")


class CheckpointSettings(Settings):
    every_seconds: float = Field(120, ge=0, description="Training time between checkpoints; 0 is every update.")
    keep: int = Field(2, ge=1, description="How many stay on disk.")
    restarts: int = Field(3, ge=0, description="How often a run recovers from a lost learner or node.")
