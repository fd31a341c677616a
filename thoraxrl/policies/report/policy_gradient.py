"""The writer's RL update: sample reports, have the environment reward them, and follow the algorithm's loss."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.views import Views
from thoraxrl.agents.writer import Writer
from thoraxrl.agents.writer.decoding import GREEDY, Draws, Sequences
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.algorithms import SampledTokens, kl_estimate, make_algorithm
from thoraxrl.data.vocabulary import END
from thoraxrl.envs.base import Info
from thoraxrl.envs.batch import Played
from thoraxrl.errors import UserError
from thoraxrl.policies.report.decisions import DecidingRule, Generators
from thoraxrl.policies.report.losses import entropy_of, weighted_nll
from thoraxrl.policies.update import UpdateRequest, UpdateResult

# With no grammar to forbid it, a report that departs from the decisions loses about as much as a perfect one earns.
UNGROUNDED_PENALTY = 1.0


@dataclass
class Group:
    """Each study's samples, and then its reference if that is taught too."""

    views: Views
    calls: Tensor | None
    reports: Reports
    weights: Tensor  # [studies, tries]: the advantages, and then the reference's weight
    choices: Tensor  # [choices]: where the sampled tokens that could have been others are among the reports' tokens
    allowed: Tensor  # [choices, writable tokens]
    # The first update fills these in, for the sampled tokens.
    old_log_probabilities: Tensor | None = None
    reference_log_probabilities: Tensor | None = None

    def for_each_token(self, values: Tensor) -> Tensor:
        """From one value for each choice. Any other token has 0, which is its log-probability and its entropy."""
        return values.new_zeros(len(self.reports.targets)).index_copy(0, self.choices, values)


class PolicyGradient(DecidingRule):
    def __init__(self, learner: Any) -> None:
        super().__init__(learner)
        self.settings = self.recipe.policy_gradient
        self.algorithm, self.iterations = make_algorithm(self.settings), self.settings.num_iterations
        self._reference: Writer | None = None

    def losses(self, request: UpdateRequest) -> Iterator[tuple[Tensor, UpdateResult]]:
        # No dropout: the samples and their gradient must come from the same policy.
        writer, settings, generators = self.network.eval(), self.settings, request.episode_generators()
        observations, infos = self.envs.reset(request.keys)
        views = self.augmented_views(observations, generators)
        features = self.module.features(views, self.trains_backbone(request))
        calls, probabilities = self.decide(request, features, infos, generators)

        # A study's samples share its decisions, so the words are credited only with what they can change.
        encoded, noise, draws = self.encode(writer, features, calls), self.sampling_noise(generators), list[Draws]()
        if probabilities is None:
            written = self.sample(encoded, noise, calls, draws)
        else:
            written, flips = self.sample_with_flips(features, probabilities, noise, generators, draws)
        with torch.no_grad():  # A reward may be a network.
            played = self.envs.play(*written)
        if probabilities is not None:
            self.learn_from_flips(request, flips, probabilities, played.returns)
        penalties = UNGROUNDED_PENALTY * self.task.ungrounded(written.first(noise.shape[1]), calls, writer.spec)
        advantages = self.advantages(played.returns[:, : noise.shape[1]] - penalties)

        sequences, weights = (samples := written.first(settings.samples)), advantages
        if settings.cross_entropy_weight:
            sequences = sequences.followed_by(self.task.reference_sequences(infos, writer.spec, calls))
            weights = np.column_stack([advantages, self.reference_weights(request, infos, calls)])
        reports = Reports(*sequences, device := self.compute.device)
        choices = _choices(draws, reports, settings.samples, written.lengths.shape[1])
        group = Group(views, calls, reports, torch.from_numpy(weights).to(device, torch.float32), *choices)
        loss, result = self.loss_of(group, features, encoded)
        yield loss, result.with_means(advantages.size, _statistics(samples, played, advantages))

        for _ in range(1, self.iterations):
            if self.trains_backbone(request):
                features = self.module.features(views, with_gradients=True)
            yield self.loss_of(group, features, self.encode(writer, features, calls))

    def loss_of(self, group: Group, features: Views, encoded: Any) -> tuple[Tensor, UpdateResult]:
        reports, algorithm, samples = group.reports, self.algorithm, self.settings.samples
        hidden = self.learner.forward_train(encoded=encoded, reports=reports)["hidden_states"]
        tries = reports.report_of_token % reports.tries
        sampled, taught = (tries < samples).nonzero()[:, 0], (tries == samples).nonzero()[:, 0]
        distributions, chosen = self.sampling_distributions(self.network, hidden, group)
        chosen = chosen[sampled]
        if group.old_log_probabilities is None:
            group.old_log_probabilities = chosen.detach()
            group.reference_log_probabilities = self.under_reference(group, features, sampled)

        weights = group.weights.flatten()[reports.report_of_token]
        numbers = (reports.report_of_token // reports.tries * samples + tries)[sampled]
        tokens = SampledTokens(chosen, group.old_log_probabilities, weights[sampled], numbers)
        entropy = group.for_each_token(
            entropy_of(distributions if self.settings.entropy_coef else distributions.detach())
        )[sampled]
        means = {"entropy": entropy, "clipped": algorithm.clipped(tokens)}
        if group.reference_log_probabilities is not None:
            means["kl"] = kl_estimate(tokens, group.reference_log_probabilities)
        lengths, limit = reports.lengths.float(), self.network.spec.text.token_limit
        loss, count = algorithm.loss(tokens, means.get("kl", 0), entropy, lengths[:, :samples].flatten(), limit)

        # A reference may hold <unk>, or a sentence, that the policy never writes, so its logits are not constrained.
        weights = weights * algorithm.report_weights(lengths.flatten(), limit)[reports.report_of_token]
        if len(taught):
            logits = self.module.logits(hidden.index_select(0, taught))
            loss = loss + weighted_nll(logits, reports.targets[taught], weights[taught])
        return loss, UpdateResult(count).with_means(len(sampled), {name: t.sum().item() for name, t in means.items()})

    def advantages(self, rewards: np.ndarray) -> np.ndarray:
        advantages = np.asarray(self.algorithm.advantages(rewards), np.float64)
        if advantages.shape != (len(rewards), self.settings.samples) or not np.isfinite(advantages).all():
            raise UserError(f"'{self.settings.algorithm_name}' must give a finite advantage to each of the samples.")
        return advantages

    def sampling_distributions(self, writer: Writer, hidden: Tensor, group: Group) -> tuple[Tensor, Tensor]:
        """In logs: [choices, writable tokens], and the probability of each of the reports' tokens.

        What could be drawn stays fixed through the group's updates.
        """
        with self.compute.autocast():
            logits = writer.head(writer.writable)(hidden.index_select(0, group.choices)).float()
        distributions = (logits / self.settings.temperature).where(group.allowed, -torch.inf).log_softmax(-1)
        drawn = group.reports.targets[group.choices]
        columns = drawn if writer.writable is None else torch.searchsorted(writer.writable, drawn)
        return distributions, group.for_each_token(distributions.gather(1, columns[:, None])[:, 0])

    @torch.no_grad()
    def under_reference(self, group: Group, features: Views, sampled: Tensor) -> Tensor | None:
        """[sampled tokens]: their log-probabilities under the model that RL started from."""
        if (reference := self._reference) is None:
            return None
        with self.compute.autocast():
            own = features if reference.backbone is self.network.backbone else reference.backbone(group.views)
            hidden = reference.hidden_states(self.encode(reference, own, group.calls), group.reports)
        return self.sampling_distributions(reference, hidden, group)[1][sampled]

    def set_reference(self, weights: Mapping[str, Tensor]) -> None:
        """It shares with the policy whatever this stage cannot change."""
        writer = self.network
        fixed = [*writer.buffers(), *(weight for weight in writer.parameters() if not weight.requires_grad)]
        if self.recipe.backbone.frozen or not self.settings.backbone_factor:
            fixed = [*fixed, writer.backbone, *writer.backbone.parameters()]
        shared = {id(each): each for each in fixed}
        self._reference = reference = copy.deepcopy(writer, dict(shared)).eval()
        for name, weight in reference.named_parameters():
            if id(weight) not in shared:
                weight.requires_grad_(False).copy_(weights[name])

    def sampling_noise(self, generators: Generators) -> np.ndarray:
        """[studies, reports, tokens]. With the greedy baseline, each study's last report is the greedy one."""
        steps = self.network.spec.text.token_limit
        noise = np.stack([random.random((self.settings.samples, steps)) for random in generators])
        return np.pad(noise, ((0, 0), (0, int(self.algorithm.GREEDY_BASELINE)), (0, 0)), constant_values=GREEDY)

    def reference_weights(self, request: UpdateRequest, infos: Sequence[Info], calls: Tensor | None) -> np.ndarray:
        """[studies]: the weight of each reference's log-likelihood."""
        weights = np.full(len(infos), self.settings.reference_weight(request.progress) * self.settings.samples)
        # A reference that differs from the calls would teach the writer to ignore them. A grounded one never does.
        if calls is not None and not self.network.spec.stated_as:
            weights *= (calls == self.task.reference_findings(infos, self.network)).all(1).cpu().numpy()
        return weights


def _choices(draws: Sequence[Draws], reports: Reports, samples: int, written: int) -> tuple[Tensor, Tensor]:
    """Of the `written` reports of a study, only the samples count. On a GPU, rows also draw after they have ended."""
    rows, steps, allowed = map(torch.cat, zip(*draws, strict=True))
    numbers, lengths = (
        rows // written * reports.tries + (rows % written).clamp(max=samples - 1),
        reports.lengths.flatten(),
    )
    counted = ((rows % written < samples) & (steps < lengths[numbers])).nonzero()[:, 0]
    return ((lengths.cumsum(0) - lengths)[numbers] + steps)[counted], allowed[counted]


def _statistics(samples: Sequences, played: Played, advantages: np.ndarray) -> dict[str, float]:
    rewards = {"reward": played.returns, **{f"rewards/{name}": each for name, each in played.terms.items()}}
    return {
        **{name: float(each[:, : advantages.shape[1]].sum()) for name, each in rewards.items()},
        "length": int((samples.tokens != END).sum()),
        "cut_off": int((samples.tokens[..., -1] != END).sum()),
        "zero_advantage": int((advantages == 0).sum()),
    }
