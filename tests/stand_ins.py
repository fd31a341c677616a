"""Environments, rewards and agents that tests plug in as `stand_ins:Name`."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np
import ray
import torch
from torch import nn

from thoraxrl.agents.priors import Advice, PriorAgent
from thoraxrl.agents.writer import Writer
from thoraxrl.data.layouts.reader import Reader
from thoraxrl.data.studies import CHEXPERT_FINDINGS, Dataset, Study
from thoraxrl.envs.classify import IGNORED, ClassificationEnv
from thoraxrl.envs.report import ReportEnv
from thoraxrl.envs.rewards import RewardTerm, RougeL
from thoraxrl.metrics.findings.decided import name_findings
from thoraxrl.metrics.findings.labeller import Labeller
from thoraxrl.metrics.findings.rules import RuleLabeller


class NegatedRewards(ClassificationEnv):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, -reward, terminated, truncated, info | {"label_rewards": -info["label_rewards"]}


class NoTrainingLabels(ClassificationEnv):
    """In training it only pays, and shows no label."""

    def _next_study(self):
        observation, info = super()._next_study()
        if self.studies[0].split == "train":
            info["targets"] = np.full_like(info["targets"], IGNORED)
        return observation, info


class Biased(ClassificationEnv):
    """Calling the first label never pays, and missing the second costs `miss`."""

    def __init__(self, miss=30, **arguments):
        super().__init__(**arguments)
        self.miss = miss

    def step(self, action):
        calls, targets = np.atleast_2d(action), self._targets()
        *outcome, info = super().step(action)
        rewards = info["label_rewards"].copy()
        rewards[:, 0] = 1 - 2 * calls[:, 0]
        rewards[:, 1] = np.where((targets[1] == 1) & (calls[:, 1] == 0), -self.miss, rewards[:, 1])
        return *outcome, info | {"label_rewards": rewards}


class MostlyIgnored(ClassificationEnv):
    def _targets(self):
        return super()._targets() if self._study % 3 == 0 else np.full(len(self.label_names), IGNORED, np.int8)


class ConstantReward(ReportEnv):
    def step(self, action):
        observation, _, terminated, truncated, info = super().step(action)
        return observation, 0.7 * terminated, terminated, truncated, info


class Mishap(ClassificationEnv):
    """Goes wrong in one learner at its `at`th step. The file `flag` keeps it from happening twice."""

    def __init__(self, mishap, flag, at=6, spared=None, **arguments):
        super().__init__(**arguments)
        self.mishap, self.flag, self.steps_left = mishap, Path(flag), at
        if spared:
            self.chosen = ray.is_initialized() and ray.get_runtime_context().get_node_id() != spared
        else:
            self.chosen = not torch.distributed.is_initialized() or torch.distributed.get_rank() == 1

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        self.steps_left -= 1
        if self.steps_left == 0 and self.chosen and not self.flag.exists():
            self.flag.touch()
            if self.mishap == "exception":
                raise ZeroDivisionError("the stand-in went wrong")
            if self.mishap == "nan":
                info["label_rewards"][:] = np.nan
            elif self.mishap == "node":
                os.kill(int(os.environ["RAY_RAYLET_PID"]), signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
            else:
                os.kill(os.getpid(), signal.Signals[self.mishap])
        return observation, reward, terminated, truncated, info


class UnseededEnv(ClassificationEnv):
    def _draw_study(self):
        self.drawn = getattr(self, "drawn", 0) + 1
        return self.drawn % len(self.studies)


class ReusedArrays(ClassificationEnv):
    """Every copy of it writes into the same arrays, and it spoils the action that it is given."""

    shared = {}  # noqa: RUF012

    def reset(self, **arguments):
        return tuple(map(self._reused, super().reset(**arguments)))

    def step(self, action):
        observation, *outcome, info = super().step(action)
        action[...] = 0
        return self._reused(observation), *outcome, self._reused(info)

    def _reused(self, values):
        for key, value in values.items():
            if isinstance(value, np.ndarray):
                values[key] = self.shared.setdefault((key, value.shape), value)
                values[key][...] = value
        return values


class Counted(ClassificationEnv):
    unclosed = set()  # noqa: RUF012

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.unclosed.add(self)

    def close(self):
        self.unclosed.remove(self)


class NanInValidation(ReportEnv):
    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        spoilt = terminated and self.studies[0].split == "validation" and self._study == 3
        return observation, np.nan if spoilt else reward, terminated, truncated, info


class DriftingRewards(ClassificationEnv):
    def step(self, action):
        self.steps = getattr(self, "steps", 0) + 1
        observation, reward, *ending, info = super().step(action)
        return observation, reward + self.steps, *ending, info | {"label_rewards": info["label_rewards"] + self.steps}


class ScalarRewardOnly(ClassificationEnv):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


class BadPrior(PriorAgent):
    """Cannot be built on the second learner, for which the first then waits."""

    def __init__(self, width, labels):
        super().__init__(width, labels)
        if torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
            raise ZeroDivisionError("the stand-in cannot be built")

    def forward(self, state):
        return Advice(evidence=state.mean())


class Shortfall(RougeL):
    def __call__(self, pairs):
        return super().__call__(pairs) - 1


class TorchReward(RewardTerm):
    def __init__(self):
        self.layer = nn.Linear(1, 1)
        self.layer.load_state_dict({"weight": torch.tensor([[1.001]]), "bias": torch.zeros(1)})

    def __call__(self, pairs):
        return self.layer(torch.ones(len(pairs.words()), 1))[:, 0].numpy()


class FailsInRl(RewardTerm):
    """Validation scores one report for each study, and only the RL stage scores more than its batch."""

    def __init__(self, how=None):
        self.how = how

    def __call__(self, pairs):
        if self.how == "raise" and len(pairs.words()) > 32:
            raise ZeroDivisionError("the stand-in went wrong")
        if self.how == "die" and len(pairs.words()) > 32:
            os.kill(os.getpid(), signal.SIGKILL)
        return np.zeros(len(pairs.words()))


class WordReward(RewardTerm):
    def __init__(self, word="mass"):
        self.word = word

    def __call__(self, pairs):
        return np.array([report.count(self.word) / 30 for report, _ in pairs.words()])


class Silence(RewardTerm):
    def __call__(self, pairs):
        return 1 - name_findings(RuleLabeller(), pairs.texts()[0], ["Cardiomegaly"])[:, 0]


class Recall(RewardTerm):
    def __call__(self, pairs):
        written, wanted = (name_findings(RuleLabeller(), side, CHEXPERT_FINDINGS) for side in pairs.texts())
        return (written & wanted).sum(1) / np.maximum(wanted.sum(1), 1)


class ScalarReward(RewardTerm):
    def __call__(self, pairs):
        return 1.0


class BatchMeanPrior(PriorAgent):
    def forward(self, state):
        return Advice(evidence=state.mean() - state.mean().mean(0), queries=state.mean().mean(0)[None, None] * 50)


class RecurrentWriter(Writer):
    def __init__(self, spec, backbone, both_ways=False):
        super().__init__(spec, backbone)
        self.image, self.embedding = nn.Linear(backbone.channels, 16), nn.Embedding(len(spec.vocabulary), 16)
        self.recurrent = nn.GRU(16, 16, batch_first=True, bidirectional=both_ways)
        self.output = nn.Linear(16 * (1 + both_ways), len(spec.vocabulary))

    def encode(self, features):
        return self.image(features.mean())

    def logits(self, encoded, reports):
        inputs = self.embedding(reports.inputs) + encoded.repeat_interleave(reports.tries, 0)[:, None]
        return self.output(reports.slots.unpad(self.recurrent(inputs)[0]))


class FolderReader(Reader):
    def __init__(self, pattern="*.png"):
        self.pattern = pattern

    def read(self, path):
        files = sorted(path.rglob(self.pattern))
        studies = [Study(f.stem, f.stem, (str(f),), labels={"odd": 1} if n % 2 else {}) for n, f in enumerate(files)]
        return Dataset(path, "folder", tuple(studies), frozenset(["train"]), ("odd",))


class AlarmistLabeller(Labeller):
    def __call__(self, reports):
        return np.ones((len(reports), 14), int)


class Hinted(ClassificationEnv):
    """Its images are blank. A number, a choice and a note each give away one label."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.observation_space["pressure"] = gymnasium.spaces.Box(0, 200, (1,))
        self.observation_space["ward"] = gymnasium.spaces.Discrete(2)
        self.observation_space["note"] = gymnasium.spaces.Text(20, charset="no mas")

    def _next_study(self):
        observation, info = super()._next_study()
        first, second, third, _ = info["targets"]
        hints = {
            "pressure": np.float32([120 + 9.0 * first]),
            "ward": np.int64(second),
            "note": ["no mass", "mass"][third],
        }
        return observation | hints | {"images": 0 * observation["images"]}, info


class UndeclaredKey(ClassificationEnv):
    def _show(self, study):
        return super()._show(study) | {"age": np.zeros(1)}


class TargetsRunOut(ClassificationEnv):
    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, {key: value for key, value in info.items() if key != "targets" or self._study % 5}


class OptionsAreArrays(ClassificationEnv):
    def epoch(self, random=None):
        return [{"studies": np.array(each["studies"])} for each in super().epoch(random)]


class NoTestSplit(ClassificationEnv):
    def __init__(self, split="train", **arguments):
        super().__init__(split={"train": "train", "validation": "validation"}[split], **arguments)


class UnseededLater(ClassificationEnv):
    def step(self, action):
        observation, *rest = super().step(action)
        return observation | {"images": np.random.default_rng().permuted(observation["images"])}, *rest


class Heavy:
    """It notes each time that it is loaded, and the size of each batch."""

    loads, batches = [], []

    def __init__(self, device, tag=""):
        self.loads.append(device)

    def __call__(self, hyps, refs):
        self.batches.append(len(hyps))
        return torch.tensor([len(each) / 100 for each in hyps])


def negated_length(completions):
    return [-len(each) for each in completions]


def mean_length(completions):
    return np.mean(list(map(len, completions)))


def lengths(completions):
    return list(map(len, completions))


def first_auc(probabilities, targets):
    gaps = np.subtract.outer(*(probabilities[targets[:, 0] == side, 0] for side in (1, 0)))
    return (np.sign(gaps).mean() + 1) / 2 if gaps.size else None


def spy(completions, references, id, severity, sex, weight=1, **kwargs):
    spy.seen = locals()
    return [weight * float(each) if each else None for each in severity]


class Flat(nn.Module):
    def forward(self, pixels):
        return pixels.mean((2, 3))


class Hungry:
    """Makes an update run out of memory where it passes more than `most` studies at once."""

    def __init__(self, most):
        from thoraxrl.policies.update import UpdateRule

        usual = UpdateRule.augmented_views

        def augmented_views(rule, observations, generators):
            if len(observations) > most:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
            return usual(rule, observations, generators)

        self.augmented_views = augmented_views
