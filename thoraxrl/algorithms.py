"""The policy-gradient algorithms of the report writer: from rewards to advantages, and from those to a loss."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from thoraxrl import plugins
from thoraxrl.recipes.settings import LengthNormalisation, PolicyGradientStage

SMALL_ADVANTAGE = 0.05
SMALL_SPREAD = 1e-4


class SampledTokens(NamedTuple):
    """Each is [tokens]: those of every sampled report, end to end."""

    log_probabilities: Tensor
    """Under the policy as it is now. Only these have gradients."""
    old_log_probabilities: Tensor
    """Under the policy that sampled them."""
    advantages: Tensor
    """That of the token's report."""
    reports: Tensor
    """The number of the token's report, from 0."""

    @property
    def ratios(self) -> Tensor:
        return (self.log_probabilities - self.old_log_probabilities).exp()


class PolicyGradientAlgorithm(ABC):
    """A subclass defines `advantages`, and may replace `token_losses`. Its constructor takes the stage's settings, and
    then `policy_gradient.options`."""

    GREEDY_BASELINE: ClassVar[bool] = False
    """Whether each study's greedy report is rewarded too, in a last column."""
    BETA: ClassVar[float] = 0
    LENGTH_NORMALISATION: ClassVar[LengthNormalisation] = "none"

    def __init__(self, settings: PolicyGradientStage) -> None:
        self.settings = settings
        self.beta = self.BETA if settings.beta is None else settings.beta
        self.length_normalisation = settings.length_normalisation or self.LENGTH_NORMALISATION

    @property
    def measures_kl(self) -> bool:
        return bool(self.beta or self.BETA)

    @abstractmethod
    def advantages(self, rewards: np.ndarray) -> np.ndarray:
        """[studies, samples]. A study's must come from its own rewards, since the others may be on other learners."""

    def token_losses(self, tokens: SampledTokens) -> Tensor:
        """[tokens]: PPO's clipped objective. In the first update on a sample its gradient is REINFORCE's."""
        ratios = tokens.ratios
        return -torch.minimum(ratios * tokens.advantages, ratios.clamp(*self.settings.clip_range) * tokens.advantages)

    def loss(
        self, tokens: SampledTokens, kl: Tensor | float, entropy: Tensor | float, lengths: Tensor, max_tokens: int
    ) -> tuple[Tensor, int]:
        """The loss as a sum, and what to divide it by. `lengths` is [reports]."""
        losses = self.token_losses(tokens) + self.beta * kl - self.settings.entropy_coef * entropy
        count = len(losses) if self.length_normalisation == "token" else len(lengths)
        return (losses * self.report_weights(lengths, max_tokens)[tokens.reports]).sum(), count

    def report_weights(self, lengths: Tensor, max_tokens: int) -> Tensor:
        if self.length_normalisation == "sequence":
            return 1 / lengths
        return torch.ones_like(lengths) / (max_tokens if self.length_normalisation == "constant" else 1)

    def clipped(self, tokens: SampledTokens) -> Tensor:
        """[tokens]: those that have already moved as far as the clip range lets their advantage push them."""
        low, high = self.settings.clip_range
        return (tokens.ratios < low) & (tokens.advantages < 0) | (tokens.ratios > high) & (tokens.advantages > 0)


class Reinforce(PolicyGradientAlgorithm):
    """loss = -Σ (reward - baseline) · log p(sampled report | the images)."""

    @abstractmethod
    def above_baseline(self, rewards: np.ndarray) -> np.ndarray: ...

    def advantages(self, rewards: np.ndarray) -> np.ndarray:
        advantages = self.above_baseline(rewards)
        return normalise_advantages(advantages) if self.settings.even_advantages else advantages

    def token_losses(self, tokens: SampledTokens) -> Tensor:
        return -tokens.advantages * tokens.log_probabilities


class Scst(Reinforce):
    """Self-critical sequence training (Rennie et al., 2017): the baseline is the greedy report's reward."""

    GREEDY_BASELINE = True

    def above_baseline(self, rewards: np.ndarray) -> np.ndarray:
        return rewards[:, :-1] - rewards[:, -1:]


class Rloo(Reinforce):
    """REINFORCE leave-one-out (Kool et al., 2019): the baseline is the mean reward of the study's other samples."""

    def above_baseline(self, rewards: np.ndarray) -> np.ndarray:
        samples = rewards.shape[1]
        return centred(rewards) * samples / (samples - 1)


class Grpo(PolicyGradientAlgorithm):
    """Group relative policy optimisation (Shao et al., 2024)."""

    BETA, LENGTH_NORMALISATION = 0.04, "token"

    def advantages(self, rewards: np.ndarray) -> np.ndarray:
        spread = rewards.std(1, ddof=1, keepdims=True) + SMALL_SPREAD
        return centred(rewards) / (spread if self.settings.scale_rewards else 1)


def centred(rewards: np.ndarray) -> np.ndarray:
    """Less each study's mean. From pairwise differences, equal rewards give exactly 0: Adam would magnify rounding."""
    return (rewards[:, :, None] - rewards[:, None, :]).mean(-1)


def normalise_advantages(advantages: np.ndarray) -> np.ndarray:
    """Otherwise the few studies whose samples differ in a finding drown those whose samples differ in wording."""
    return advantages / np.sqrt((advantages**2).mean(1, keepdims=True) + SMALL_ADVANTAGE**2)


def kl_estimate(tokens: SampledTokens, reference_log_probabilities: Tensor) -> Tensor:
    """[tokens]: an estimate of KL(policy ‖ reference) that is never negative. The ratio keeps it unbiased."""
    log_ratio = reference_log_probabilities - tokens.log_probabilities
    return (log_ratio.expm1() - log_ratio) * tokens.ratios


def make_algorithm(settings: PolicyGradientStage) -> PolicyGradientAlgorithm:
    name = settings.algorithm_name
    kind = plugins.find("algorithms", name, PolicyGradientAlgorithm)
    return plugins.construct(name, kind, settings, options=settings.options)
