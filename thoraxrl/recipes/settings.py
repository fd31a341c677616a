"""Settings of the training stages and of the hardware that runs them."""

import math
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from thoraxrl.agents.settings import Device, Precision
from thoraxrl.settings import Settings

LengthNormalisation = Literal["none", "sequence", "token", "constant"]


class Stage(Settings):
    epochs: int = Field(
        10, ge=0, description="Passes over the training split, each followed by validation; 0 skips the stage."
    )
    updates_per_epoch: int | None = Field(
        None,
        ge=1,
        description="The most updates in an epoch. Where the data holds more, each epoch goes on where the last one "
        "stopped, so the stage's time does not grow with the data.",
    )
    batch_size: int = Field(
        16, ge=1, description="Studies in each update, in total over all learners. Replayed studies come on top."
    )
    micro_batch_size: int | None = Field(
        None,
        ge=1,
        description="The most studies that a learner passes through the network at once. Their gradients are "
        "accumulated, so it saves memory and leaves the update as it is. A GPU that runs out of memory lowers it.",
    )
    patience: int | None = Field(
        None, ge=1, description="End the stage early after this many epochs without a better `select_by`."
    )
    learning_rate: float = Field(1e-4, gt=0, description="AdamW's peak learning rate.")
    backbone_factor: float = Field(
        1.0, ge=0, description="The backbone's learning rate, as a multiple of `learning_rate`."
    )
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay. Biases and norms get none.")
    schedule: Literal["cosine", "constant"] = Field(
        "cosine", description="How the learning rate changes after the warm-up."
    )
    warmup: float = Field(
        0.05, ge=0, lt=1, description="Fraction of the stage's updates spent on learning-rate warm-up."
    )
    gradient_clip: float | None = Field(
        1.0, gt=0, description="Clip the gradient to this norm; `null` turns clipping off."
    )

    def rate(self, update: int, updates: int) -> float:
        rising = min(1, (update + 1) / max(1, self.warmup * updates))
        falling = (1 + math.cos(math.pi * update / updates)) / 2 if self.schedule == "cosine" else 1
        return self.learning_rate * rising * falling


class CrossEntropyStage(Stage):
    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="Fraction of each target's probability that is spread over the whole vocabulary."
    )


class PolicyGradientStage(Stage):
    algorithm: str | None = Field(
        None, description="`scst`, `rloo`, `grpo` or a plug-in's name. If unset, `baseline` chooses."
    )
    baseline: Literal["greedy", "leave_one_out"] = Field(
        "greedy",
        description="With no `algorithm`, what is subtracted from a sample's reward: the greedy report's reward "
        "(`scst`), or the mean reward of the study's other samples (`rloo`).",
    )
    samples: int = Field(1, ge=1, description="Reports sampled for each study: the size of a group.")
    temperature: float = Field(1.0, gt=0, description="Divides the logits in sampling. Higher explores more.")
    top_p: float = Field(
        1.0, gt=0, le=1, description="Sample only among the likeliest tokens that together have this probability."
    )
    num_iterations: int = Field(1, ge=1, description="Gradient steps on each batch of samples, for `grpo`.")
    epsilon: float = Field(
        0.2, gt=0, description="`grpo` stops pushing a token whose probability has changed by this fraction."
    )
    epsilon_high: float | None = Field(None, gt=0, description="The same for a rise, if it is to differ.")
    beta: float | None = Field(
        None,
        ge=0,
        description="Weight of the KL divergence from the model that RL started from. If unset, 0.04 for `grpo`, and "
        "else 0.",
    )
    entropy_coef: float = Field(0.0, ge=0, description="Weight of a bonus for the policy's entropy.")
    length_normalisation: LengthNormalisation | None = Field(
        None,
        description="What the sum over tokens is divided by, as TRL's `loss_type`: each report's length (`sequence`, "
        "as `grpo`), the batch's tokens (`token`, as `dapo`), `text.max_tokens` (`constant`, as `dr_grpo`) or only "
        "the number of reports (`none`). If unset, `token` for `grpo`, and else `none`.",
    )
    scale_rewards: bool = Field(True, description="`grpo` divides a study's advantages by its rewards' spread.")
    flips: int = Field(
        2,
        ge=1,
        le=13,
        description="With `writer.calls_findings`, each study is also written this many times with one decision "
        "reversed, to learn what stating that finding pays.",
    )
    even_advantages: bool = Field(
        False,
        description="`scst` and `rloo` normalise the advantages within each study, so that a few studies do not "
        "dominate an update.",
    )
    cross_entropy_weight: float = Field(
        0.0,
        ge=0,
        description="Weight of a cross-entropy loss on the reference report, added to the policy-gradient loss.",
    )
    cross_entropy_end: float = Field(
        1.0,
        ge=0,
        description="`cross_entropy_weight` decays exponentially to this fraction of itself over the stage. The early "
        "weight keeps the writer from settling on one wording too soon.",
    )
    options: dict[str, Any] = Field({}, description="Constructor arguments for a plug-in algorithm.")

    @property
    def algorithm_name(self) -> str:
        return self.algorithm or {"greedy": "scst", "leave_one_out": "rloo"}[self.baseline]

    @property
    def clip_range(self) -> tuple[float, float]:
        return 1 - self.epsilon, 1 + (self.epsilon_high or self.epsilon)

    def reference_weight(self, progress: float) -> float:
        return self.cross_entropy_weight * self.cross_entropy_end**progress

    @model_validator(mode="after")
    def _suits_the_algorithm(self) -> Self:
        name = self.algorithm_name
        if name in ("rloo", "grpo") and self.samples < 2:
            raise ValueError(f"{name} compares a study's samples, so it needs samples of 2 or more")
        if name in ("scst", "rloo") and self.num_iterations > 1:
            raise ValueError(f"{name} does not clip, so it cannot reuse samples: set algorithm=grpo")
        return self


class TemporalDifferenceStage(Stage):
    discount: float = Field(
        0.5, ge=0, lt=1, description="The discount factor: the weight of the next study's value in the TD target."
    )
    td_weight: float = Field(1.0, ge=0, description="Weight of the temporal-difference (TD) losses; 0 turns RL off.")
    supervised_weight: float | None = Field(
        1.0,
        ge=0,
        description="Weight of the supervised losses. At 0 the model learns from rewards alone, and answers from its "
        "Q head. `null` is 0 unless `td_weight` is, and then 1.",
    )
    focus_positive: float = Field(
        0.0,
        ge=0,
        description="The asymmetric loss's focusing exponent for present labels. Higher values down-weight easy ones "
        "more.",
    )
    focus_negative: float = Field(1.0, ge=0, description="The same exponent for absent labels.")
    exploration: Literal["swap_top", "per_label"] = Field(
        "swap_top",
        description="`swap_top`, the paper's rule, predicts the top-scoring label absent and the runner-up present. "
        "`per_label` is epsilon-greedy for each label independently.",
    )
    epsilon_start: float = Field(1.0, ge=0, le=1, description="Epsilon, the chance of exploring, starts at this.")
    epsilon_min: float = Field(0.2, ge=0, le=1, description="Epsilon falls linearly to this, and is never lower.")
    replay_ratio: float = Field(1.0, ge=0, description="Replayed episodes for each new one in an update.")
    replay_capacity: int = Field(10_000, ge=1, description="Episodes kept in the replay buffer.")
    target_every: int = Field(20, ge=1, description="Updates between copies to the target network.")

    @property
    def supervision(self) -> float:
        return float(not self.td_weight) if self.supervised_weight is None else self.supervised_weight

    @model_validator(mode="after")
    def _has_a_loss(self) -> Self:
        if not (self.td_weight or self.supervision):
            raise ValueError("td_weight and supervised_weight cannot both be 0")
        return self


class AugmentSettings(Settings):
    kind: Literal["none", "jitter", "randaugment"] = Field(
        "none",
        description="Image augmentation in training. `jitter` is a small rotation, zoom, shift and change of exposure.",
    )
    flip: bool = Field(
        False, description="Mirror half of the studies. Refused for a writer, because reports say left and right."
    )
    one_view: float = Field(
        0.0,
        ge=0,
        le=1,
        description="The chance that a training study shows only its first view. It prepares a model for studies with "
        "one image.",
    )

    @property
    def changes_pixels(self) -> bool:
        return self.kind != "none" or self.flip


class InheritanceSettings(Settings):
    run: str | None = Field(
        None, description="The run folder whose weights this run starts from. `--init-from` sets it."
    )
    parts: Literal["all", "priors", "backbone"] = Field(
        "all", description="Which weights to copy. `priors` is the prior agents and the backbone."
    )


class HardwareSettings(Settings):
    device: Device = Field("auto", description="Where to compute. `auto` is CUDA when present.")
    precision: Precision = Field(
        "auto",
        description="The floating-point type. `auto` is bfloat16 where the hardware supports it, "
        "else float16 on a GPU and float32 on a CPU.",
    )
    learners: int = Field(1, ge=1, description="Data-parallel processes that share each batch. `--learners` sets it.")
    gpus_per_learner: float | None = Field(
        None, ge=0, le=1, description="GPUs for each learner, from 0 to 1. If unset, 1 where there are GPUs."
    )
    cpus_per_learner: float | None = Field(
        None, gt=0, description="Cores for each learner. If unset, an equal share of the cores, at most 8."
    )
    address: str | None = Field(None, description="A running Ray cluster to join, as `auto` or `host:port`.")
    autoscaling: bool = Field(
        False,
        description="Set it if the cluster can grow. A request that exceeds its present nodes is then not refused. "
        "Version 2 of Ray's autoscaler is noticed without it.",
    )
    wait_seconds: float = Field(600, gt=0, description="How long to wait for a busy cluster to have room.")


class CheckpointSettings(Settings):
    every_seconds: float = Field(
        120, ge=0, description="Seconds of training between checkpoints; 0 saves after every update."
    )
    keep: int = Field(2, ge=1, description="How many checkpoints stay on disk.")
    restarts: int = Field(3, ge=0, description="How many times a run restarts after losing a learner or a node.")
