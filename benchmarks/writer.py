"""The report writer: Swin-T under the paper's Transformer, 10 two-view studies, 40 tokens.

No contender may stop early, so each writes the same number of tokens.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F

from benchmarks.measure import Job, Setting
from benchmarks.plain_writer import PlainWriter
from benchmarks.workload import algorithm_for, learner_of, training_job, updates
from thoraxrl.agents.writer.base import build_writer
from thoraxrl.agents.writer.decoding import GREEDY
from thoraxrl.data.vocabulary import END
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.recipes.report import ReportRecipe
from thoraxrl.tasks.report.task import ReportTask

STUDIES, TOKENS, BEAMS = 10, 40, 3
NEVER = -1e4
WORK = {
    "text.max_tokens": TOKENS,
    "decoding.beams": BEAMS,
    **{f"{stage}.batch_size": STUDIES for stage in ReportRecipe.STAGES},
}


def our_algorithm(setting: Setting, changes: Mapping[str, Any]) -> Any:
    algorithm = algorithm_for("report", setting, {**WORK, "cross_entropy.epochs": 0, **changes})
    learner_of(algorithm).network.never_written[END] = True
    return algorithm


def our_rl_step(setting: Setting, changes: Mapping[str, Any] = {}) -> Job:
    return training_job(our_algorithm(setting, changes))


def our_ce_step(setting: Setting) -> Job:
    return training_job(our_algorithm(setting, {"cross_entropy.epochs": 10}))


def our_beam(setting: Setting, changes: Mapping[str, Any] = {}) -> Job:
    """What validation and `evaluate` run."""
    algorithm = our_algorithm(setting, changes)
    learner, keys = learner_of(algorithm), algorithm.epoch_batches()[0]
    job = Job(lambda: learner.task.run_policy(learner.network, learner.envs, [keys], learner.compute), True)
    job.overhead.watch(learner.envs, "reset", "play", "observed")
    return job


def as_colour(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels[:, None] / 127.5 - 1).expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


class Baseline:
    """A batch on the device, and our own fast reward, so that only the networks are compared."""

    def __init__(self, setting: Setting, studies: int = STUDIES) -> None:
        values = {"data": {"path": str(setting.data / "report")}, "text": {"max_tokens": TOKENS}}
        task = ReportTask(ReportRecipe.parse(values))
        self.envs, self.device = EnvBatch(task.env_maker("train")), setting.compute.device
        self.spec = task.model_spec(self.envs.env)
        observations, infos = self.envs.reset([Key(seed) for seed in range(studies)])
        self.pixels = torch.from_numpy(np.stack([each["images"] for each in observations])).to(self.device)
        self.targets = torch.from_numpy(np.stack([info["target"] for info in infos])).to(self.device)

    def advantages(self, sampled: Any, greedy: Any) -> torch.Tensor:
        rewards = self.envs.play(np.stack([sampled, greedy], axis=1), np.full((STUDIES, 2), TOKENS)).returns
        return torch.tensor(rewards[:, 0] - rewards[:, 1], dtype=torch.float32, device=self.device)

    def plain_network(self) -> Any:
        """With timm's own Swin, and PyTorch's own linear layers."""
        network = build_writer(self.spec, load_pretrained=False)
        swin = timm.create_model(self.spec.backbone.name, num_classes=0).to(memory_format=torch.channels_last)
        network.backbone.model = swin
        network.backbone.extract = lambda pixels, _: swin.forward_features(as_colour(pixels))
        for module in network.to(self.device).modules():
            if isinstance(module, torch.nn.Linear):
                module.__class__ = torch.nn.Linear
        network.output.bias.data[END] = NEVER
        return network


def plain_rl_step(setting: Setting) -> Job:
    work = Baseline(setting)
    network, random = work.plain_network().eval(), np.random.default_rng(0)

    def loss(tokens: int = TOKENS) -> torch.Tensor:
        plain = PlainWriter(network)
        with torch.no_grad():
            greedy, _ = plain.decode(plain.encode(work.pixels), np.full((STUDIES, tokens), GREEDY))
        torch.clear_autocast_cache()  # The weights that were cast just now carry no gradient.
        sampled, log_probabilities = plain.decode(plain.encode(work.pixels), random.random((STUDIES, tokens)))
        return -((work.advantages(sampled, greedy) if tokens == TOKENS else 1e-3) * log_probabilities).mean()

    return updates(setting, network, loss, warm_up=(2,))


def plain_ce_step(setting: Setting) -> Job:
    work = Baseline(setting)
    network = work.plain_network().train()

    def loss() -> torch.Tensor:
        plain = PlainWriter(network)
        logits = plain.logits(plain.encode(work.pixels), work.targets[:, :-1].clamp(min=END))
        return F.cross_entropy(logits.flatten(0, 1), work.targets.flatten(), ignore_index=-1)

    return updates(setting, network, loss)


def plain_beam(setting: Setting) -> Job:
    work = Baseline(setting)
    plain = PlainWriter(work.plain_network().eval())

    @torch.no_grad()
    def search(tokens: int = TOKENS) -> None:
        with setting.compute.autocast():
            plain.beam_search(plain.encode(work.pixels), BEAMS, 0, tokens)

    return Job(search, warm_up=lambda: search(2))
