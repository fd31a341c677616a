"""The classifier: a backbone gives the state, and a team of agents calls each label."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from thoraxrl import plugins
from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.classifier.diagnostic import DiagnosticAgent
from thoraxrl.agents.extras import ExtrasEncoder
from thoraxrl.agents.layers import learnable_embedding
from thoraxrl.agents.priors import Advice, PriorAgent
from thoraxrl.agents.probe import RegionalProbe
from thoraxrl.agents.settings import ClassifierSpec
from thoraxrl.agents.views import Views

MAIN = 0
FIRST_LOGIT = -2.0  # Findings are rare, and a bias that starts at 0 takes most of a short run to learn that.
FIRST_Q_MARGIN, Q_MARGIN = 1e-3, 1e-6  # They keep the logit of a value at the end of its range finite.


class ClassifierOutput(NamedTuple):
    """The main agent comes first, then the priors."""

    logits: Tensor  # [studies, agents, labels]
    q_values: Tensor  # [studies, agents, labels, 2]: for calling the label absent, and present

    @property
    def q_gaps(self) -> Tensor:
        return self.q_values[..., 1] - self.q_values[..., 0]


class LabelHeads(nn.Module):
    """A logit and two Q-values for each label."""

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.weight = learnable_embedding(labels, 3, width)
        self.bias = nn.Parameter(torch.tensor([FIRST_LOGIT, 0, 0]).repeat(labels, 1))

    def forward(self, evidence: Tensor) -> Tensor:
        """[studies, labels, 3], summed in float32: bfloat16 would tie the scores of many studies."""
        evidence = F.layer_norm(evidence.float(), evidence.shape[-1:])
        return (evidence.view(len(evidence), -1, 1, evidence.shape[-1]) * self.weight).sum(-1) + self.bias

    def initialise_biases(self, expected: Tensor) -> None:
        """Only the labels that are still untrained."""
        self.bias.detach().copy_(expected.to(self.bias).where(self.bias[:, :1] == FIRST_LOGIT, self.bias))


class Team(nn.Module):
    """Everything above the backbone. The target network is a copy of it."""

    def __init__(self, spec: ClassifierSpec, backbone: Backbone) -> None:
        super().__init__()
        settings, labels = spec.classifier, len(spec.labels)
        self.projection = nn.Sequential(
            nn.Linear(backbone.trained_channels, settings.width), nn.LayerNorm(settings.width)
        )
        self.priors = nn.ModuleList()
        for name in settings.priors:
            kind, options = plugins.find("priors", name, PriorAgent), settings.options.get(name, {})
            self.priors.append(plugins.construct(name, kind, settings.width, labels, options=options))
        grid = backbone.rows, backbone.columns
        self.diagnostic = DiagnosticAgent(settings, labels, *grid) if settings.diagnostic else None
        self.heads = nn.ModuleList(LabelHeads(settings.width, labels) for _ in range(1 + len(self.priors)))
        self.probe = RegionalProbe(*grid, backbone.channels, labels) if settings.probe_share else None
        # Each call's mean reward where the probe's label is 0, and where it is 1. They make Q-values of its logits.
        self.probe_rewards = nn.Buffer(torch.full((2, labels, 2), 0.5)) if self.probe and settings.q_logits else None
        self.probe_share, self._q_logits = settings.probe_share, settings.q_logits
        self._channels = backbone.trained_channels
        self.extras = ExtrasEncoder(spec.extras, settings.width) if spec.extras else None
        # The probe knows only what a call pays at once, which says nothing of a decision that pays later.
        self.probed = nn.Buffer(torch.tensor(spec.is_finding).float()[:, None], persistent=False)

    @property
    def uses_probe(self) -> bool:
        """The agents learn without it. It has seen the training studies, and would leave them nothing to learn."""
        if self.probe is None or self.training or not self.probe_share:
            return False
        return torch.compiler.is_exporting() or bool(self.probe.studies_seen.any())  # A graph cannot ask.

    def state(self, features: Views) -> Views:
        state = self.projection(features.data[..., : self._channels])
        if self.extras is not None:
            views = torch.tensor(features.counts, device=state.device)
            state = (
                state + self.extras(features).sum(1).repeat_interleave(views, 0, output_size=len(state))[:, None, None]
            )
        return features.holding(state)

    def initialise_biases(self, prevalence: Tensor, rewards: Tensor) -> None:
        """Start each label at its log-odds, and at the mean reward of each call."""
        values = self._q_values(prevalence, rewards, FIRST_Q_MARGIN)
        for heads in self.heads:
            heads.initialise_biases(torch.cat([prevalence.logit()[:, None], values], dim=1))  # type: ignore[operator]

    def forward(self, features: Views, priors_only: bool = False) -> ClassifierOutput:
        return self.forward_with_evidence(features, priors_only)[0]

    def forward_with_evidence(self, features: Views, priors_only: bool = False) -> tuple[ClassifierOutput, Tensor]:
        """The outputs, and the main evidence. With no diagnostic agent, the priors' mean stands in for both."""
        state, advice = self._advice(features)
        main_heads, *prior_heads = self.heads
        outputs = [heads(prior.evidence) for heads, prior in zip(prior_heads, advice, strict=True)]
        if priors_only or self.diagnostic is None:
            main = torch.stack(outputs).mean(0)
            each = (prior.evidence.view(len(main), -1, state.data.shape[-1]) for prior in advice)
            evidence = torch.stack(torch.broadcast_tensors(*each)).mean(0)
        else:
            main = main_heads(evidence := self.diagnostic(state, advice))
        if self.probe is not None and self.uses_probe and not priors_only:
            logits, values = self.probe(features), main[..., 1:]
            if self.probe_rewards is not None:
                values = self._q_values(logits.sigmoid(), self.probe_rewards, Q_MARGIN)
            main = main.lerp(torch.cat([logits[..., None], values], dim=-1), self.probe_share * self.probed)
        stacked = torch.stack([main, *outputs], dim=1)
        return ClassifierOutput(stacked[..., 0], stacked[..., 1:]), evidence

    def attention(self, features: Views) -> Tensor:
        """[layers, studies, heads, labels, rows, columns]: where the diagnostic agent looks in one-view studies."""
        assert self.diagnostic is not None
        weights: list[Tensor] = []
        self.diagnostic(*self._advice(features), weights)
        return torch.stack(weights).unflatten(-1, (-1, *features.data.shape[1:3])).sum(-3)

    def _q_values(self, probabilities: Tensor, rewards: Tensor, margin: float) -> Tensor:
        values = rewards[0].lerp(rewards[1], probabilities[..., None])
        return values.logit(margin) if self._q_logits else values

    def _advice(self, features: Views) -> tuple[Views, list[Advice]]:
        state = self.state(features)
        return state, [prior(state) for prior in self.priors]


class Classifier(nn.Module):
    def __init__(self, spec: ClassifierSpec, load_pretrained: bool) -> None:
        super().__init__()
        self.spec = spec
        self.backbone = Backbone(spec, load_pretrained)
        self.team = Team(spec, self.backbone)

    def forward(self, views: Views, priors_only: bool = False) -> ClassifierOutput:
        return self.team(self.backbone(views, with_copy=self.team.uses_probe), priors_only)

    @property
    def probe(self) -> RegionalProbe | None:
        return self.team.probe
