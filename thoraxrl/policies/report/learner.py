"""The report writer's RLModule and Learner."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from thoraxrl.agents.decoding import GREEDY, Written, report_on, sample
from thoraxrl.agents.prefixes import Reports
from thoraxrl.agents.views import Views
from thoraxrl.agents.writer import Writer
from thoraxrl.data.vocabulary import END
from thoraxrl.envs.base import Info
from thoraxrl.policies.learner import NetworkModule, Rollout, RolloutLearner, Work
from thoraxrl.policies.recipe import ReportRecipe
from thoraxrl.policies.report.losses import advantages, evened, weighted_surprise
from thoraxrl.policies.report.task import ReportTask, target_of

# Thresholds vary in training, so that rare calls are practised and the threshold can be changed afterwards.
THRESHOLD_FACTORS = (0.2, 1.2)


class WriterModule(NetworkModule):
    network: Writer

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Whole reports for `batch["views"]`."""
        views, writer = batch["views"], self.network.eval()
        return {"actions": report_on(writer, views, writer.blueprint.decoding).tokens[:, 0]}

    def _forward_train(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        """Logits for the reports that `batch["choose_reports"]` picks once it has seen the encoded studies.

        Acting happens between the two halves, so one pass of the backbone serves the samples, the
        baseline and the gradient.
        """
        self.network.train(batch["dropout"])  # RLlib has just turned it on.
        with self.compute.autocast():
            features = self.features(batch)
            encoded = self.network.encode_with(features, batch["choose_findings"](features))
        reports = batch["choose_reports"](encoded)
        with self.compute.autocast():
            return {"logits": self.network.logits(encoded, reports)}


class ReportLearner(RolloutLearner):
    recipe: ReportRecipe
    task: ReportTask

    def rollout(self, work: Work) -> Rollout:
        observations, infos = self.envs.reset(work.keys)
        generators = self.generators(work)
        rollout, findings = Rollout(batch={"stage": work.stage}), None
        if self.network.caller is not None:
            with torch.no_grad():
                findings = torch.from_numpy(self.task.true_labels(infos, self.network.blueprint)).to(self.device)

        def choose_findings(features: Views) -> Tensor | None:
            """A reference is taught with its own findings. A sample is written, as in use, from the calls."""
            if findings is None or work.stage == "cross_entropy":
                return findings
            factors = torch.tensor([[random.uniform(*THRESHOLD_FACTORS)] for random in generators], device=self.device)
            calls = self.network.caller(features, self.recipe.decoding.finding_threshold * factors) > 0.5
            rollout.batch |= {"findings": findings, "calls": calls}
            return calls

        def choose_reports(encoded: Any) -> Reports:
            if work.stage == "cross_entropy":
                written, weights = self._references(infos), np.ones((len(infos), 1))
                rollout.count = int(written.lengths.sum())
            else:
                written, weights = self._experience(work, encoded, infos, generators, rollout)
            reports = Reports(*written, self.device)
            token_weights = torch.from_numpy(weights.ravel()).to(self.device, torch.float32)[reports.report_of_token]
            rollout.batch |= {"reports": reports, "weights": token_weights}
            return reports

        views = self.augmented(observations, generators)
        # The samples and their gradient must come from the same policy, so that stage has no dropout.
        dropout = work.stage == "cross_entropy"
        rollout.outputs = self.forward_train(
            work, views=views, choose_findings=choose_findings, choose_reports=choose_reports, dropout=dropout
        )
        return rollout

    def compute_loss_for_module(
        self, *, module_id: str, config: Any, batch: dict[str, Any], fwd_out: dict[str, Any]
    ) -> Tensor:
        logits, reports, weights = fwd_out["logits"].float(), batch["reports"], batch["weights"]
        if batch["stage"] == "cross_entropy":
            return weighted_surprise(logits, reports.targets, weights, self.recipe.cross_entropy.label_smoothing)
        is_sample = reports.report_of_token % reports.tries < self.recipe.policy_gradient.samples
        allowed = self.network.allowed(logits)
        if grammar := self.network.grammar:
            allowed = allowed.where(reports.slots.unpad(grammar.masks(reports.inputs, batch.get("calls"))), -torch.inf)
        # A reference may hold <unk>, or a sentence, that the policy never writes.
        return weighted_surprise(allowed.where(is_sample[:, None], logits), reports.targets, weights)

    def _experience(
        self,
        work: Work,
        encoded: Any,
        infos: Sequence[Info],
        generators: Sequence[np.random.Generator],
        rollout: Rollout,
    ) -> tuple[Written, np.ndarray]:
        """Sample reports, play them into the environments, and weigh each by its advantage."""
        stage, steps = self.recipe.policy_gradient, self.network.blueprint.text.token_limit
        noise = np.stack([random.random((stage.samples, steps)) for random in generators])
        if stage.baseline == "greedy":
            noise = np.pad(noise, ((0, 0), (0, 1), (0, 0)), constant_values=GREEDY)
        calls = rollout.batch.get("calls")
        with self.compute.autocast():
            written = sample(self.network, encoded, noise, calls)
        with torch.no_grad():  # as in validation
            rewards = self.envs.play(*written)
        weights = advantages(rewards, stage.baseline)
        weights = evened(weights) if stage.even_advantages else weights
        tokens, lengths = (part[:, : stage.samples] for part in written)
        rollout.count = weights.size
        rollout.sums = {
            "reward": float(rewards[:, : stage.samples].sum()),
            "length": int((tokens != END).sum()),
            "cut_off": int((tokens[..., -1] != END).sum()),
            "zero_advantage": int((weights == 0).sum()),
        }
        samples = Written(tokens, np.where(weights == 0, 1, lengths))  # With no advantage, nothing to learn.
        if not stage.cross_entropy_weight:
            return samples, weights
        both = (np.concatenate(parts, axis=1) for parts in zip(samples, self._references(infos), strict=True))
        references = np.full(len(infos), stage.reference_weight(work.update / work.updates) * stage.samples)
        if calls is not None:  # A reference that differs from the calls would teach the writer to ignore them.
            references *= (calls == rollout.batch["findings"]).all(1).cpu().numpy()
        return Written(*both), np.column_stack([weights, references])

    def _references(self, infos: Sequence[Info]) -> Written:
        steps = self.network.blueprint.text.token_limit
        targets = [target_of(info)[:steps] for info in infos]
        tokens = np.stack([np.pad(target, (0, steps - len(target)), constant_values=END) for target in targets])
        return Written(tokens[:, None], np.array([[len(target)] for target in targets]))
