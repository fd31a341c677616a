"""Calling each pathology present or absent."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from thoraxrl.data.studies import ABSENT, OBSERVATIONS, PRESENT, UNCERTAIN, UNKNOWN, Dataset, Need, Study
from thoraxrl.envs.base import Info, Observation, StudyEnv, as_dataset
from thoraxrl.envs.wrappers import REWARDS_SO_FAR
from thoraxrl.errors import UserError
from thoraxrl.files import PathLike
from thoraxrl.metrics.findings.labeller import make_labeller, unread_message

IGNORED = -1
UNCERTAIN_TARGETS = {"ignore": IGNORED, "positive": PRESENT, "negative": ABSENT}


def call_space(agents: int, labels: int) -> spaces.MultiDiscrete:
    """With one agent it is flat, which is what stock algorithms accept."""
    return spaces.MultiDiscrete(np.full(labels if agents == 1 else (agents, labels), 2))


def judge_calls(calls: np.ndarray, targets: np.ndarray) -> tuple[float, Info]:
    """The main agent's mean reward, and the `info` entries with every agent's reward for each label."""
    calls, mask = np.asarray(calls), targets != IGNORED
    if not ((calls == 0) | (calls == 1)).all():
        raise ValueError("the action must be 0s and 1s")
    rewards = (np.where(np.atleast_2d(calls) == targets, 1, -1) * mask).astype(np.float32)
    return float(rewards[0].sum() / max(1, mask.sum())), {"label_rewards": rewards, "label_mask": mask}


class LabelTargets:
    """A study's targets, for labels known by name. Data with reports and no labels gets the labeller's."""

    def __init__(self, dataset: Dataset, names: Sequence[str] | None, uncertain: str, labeller: str) -> None:
        if dataset.label_question:
            raise UserError(dataset.label_question)
        self._labeller = None if dataset.label_names else make_labeller(labeller)
        self.unread = dataset.derive(("unread", labeller), lambda: self._unread(dataset))
        """The studies whose reports the labeller cannot read. All their targets are ignored."""
        own = dataset if dataset.label_names else replace(dataset, label_names=OBSERVATIONS)
        self.names = tuple(names or own.label_names)
        self._columns = [own.find_label(name) for name in self.names]
        if not any(self._columns):
            raise UserError(f"{dataset.source} has none of the labels {', '.join(self.names)}.")
        self._target_of = {PRESENT: PRESENT, ABSENT: ABSENT, UNCERTAIN: UNCERTAIN_TARGETS[uncertain], UNKNOWN: IGNORED}
        self._read: dict[str, Mapping[str, int]] = dataset.derive(("labelled", labeller), dict)

    def _unread(self, dataset: Dataset) -> set[str]:
        if self._labeller is None:
            return set()
        reports = {study.id: study.report for study in dataset.studies if study.report}
        unread = set(compress(reports, ~self._labeller.reads(list(reports.values()))))
        if 2 * len(unread) > len(reports):
            raise UserError(
                f"{dataset.source} has no labels, and {unread_message(len(unread), len(reports))}. "
                "Add columns of labels, or set labeller to one of your own."
            )
        return unread

    def has(self, study: Study) -> bool:
        return (study.report if self._labeller else study.labels) is not None

    def __call__(self, study: Study) -> np.ndarray:
        if study.id in self.unread:
            return np.full(len(self.names), IGNORED, np.int8)
        if self._labeller and study.id not in self._read:
            values = zip(OBSERVATIONS, self._labeller.labels([study.report or ""])[0].tolist(), strict=True)
            self._read[study.id] = {name: value for name, value in values if value != ABSENT}
        labels = self._read[study.id] if self._labeller else study.labels or {}
        targets = [self._target_of[labels.get(name, ABSENT)] if name else IGNORED for name in self._columns]
        return np.array(targets, np.int8)


class ClassificationEnv(StudyEnv):
    """`thoraxrl/ThoracicClassification-v0`: read a list of studies, and call every pathology in each.

    ## Action
    `MultiDiscrete([2] * labels)`: 1 calls a pathology present. With several agents it is
    `[agents, labels]`, and the main agent comes first.

    ## Observation
    - `images`: uint8 `[views, image_size, image_size]`; a view that the study lacks is black.
    - `views`: 1 for each view that the study has.
    - `indication`, `earlier_report`: text, where the data was read with that `data.context`.

    ## Reward
    +1 for each right call and -1 for each wrong one; the main agent's mean is returned. `info` holds
    `label_rewards` `[agents, labels]` and `label_mask`, which is false where a label is ignored. In our
    training, a `gymnasium.RewardWrapper` acts on each of those rewards.

    ## Start
    `episode_length` random studies, or `options={"studies": indices}`. Each `info` describes the study
    now observed: `study` and `patient` (ids), and `targets` (1, 0, or -1 for ignored).

    ## End
    Truncated after the last study. The final observation is a random study, to bootstrap from.

    ## Arguments
    - `data`: a data set's folder or table. Without it, built-in phantoms.
    - `split`, `image_size`, `episode_length`, `agents`, `render_mode`.
    - `uncertain`: `ignore`, `positive` or `negative`.
    - `label_names`: the labels to call. One that the data lacks is ignored.
    - `labeller`: reads the labels from the reports, where the data has no labels.
    """

    def __init__(
        self,
        data: Dataset | PathLike | None = None,
        split: str = "train",
        image_size: int = 224,
        episode_length: int = 4,
        agents: int = 1,
        uncertain: Literal["ignore", "positive", "negative"] = "ignore",
        label_names: Sequence[str] | None = None,
        labeller: str = "rules",
        render_mode: str | None = None,
    ) -> None:
        dataset = as_dataset(data)
        self._targets_of = LabelTargets(dataset, label_names, uncertain, labeller)  # It may refuse, so it goes first.
        super().__init__(dataset, split, image_size, render_mode)
        self.label_names = self._targets_of.names
        self._episode_length = episode_length
        self.action_space = call_space(agents, len(self.label_names))
        self.observation_space = spaces.Dict(self._study_spaces())
        self._waiting: list[int] = []
        self._last_step = ""

    @staticmethod
    def needs(dataset: Dataset) -> Need:
        return "labels" if dataset.label_names else "report"

    def epoch(self, random: np.random.Generator | None = None) -> list[dict[str, Any]]:
        """Reset options that visit each study once: shuffled by `random`, or else in order."""
        order, length = self._order(random), self._episode_length
        return [{"studies": order[start : start + length]} for start in range(0, len(order), length)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        if (studies := (options or {}).get("studies")) is None:
            if options and "study" in options:
                raise ValueError('this environment takes a list: options={"studies": [index]}')
            studies = [self._draw_study() for _ in range(self._episode_length)]
        if np.ndim(studies) != 1 or not len(studies):
            raise ValueError("`studies` must be a list of one index or more")
        self._waiting = [*map(self._checked, studies), self._draw_study()]
        self._last_step = ""
        return self._next_study()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        calls = np.asarray(action)
        if calls.shape != self.action_space.shape:
            raise ValueError(f"the action must be 0s and 1s of shape {self.action_space.shape}")
        if not self._waiting:
            raise RuntimeError("the episode has ended: call reset")
        reward, rewards = judge_calls(calls, self._targets())
        if self.render_mode:
            self._last_step = f"Last study: called {self._names(np.atleast_2d(calls)[0])}; reward {reward:+.2f}"
        observation, info = self._next_study()
        unwrapped = {REWARDS_SO_FAR: (reward, rewards["label_rewards"].copy())}
        return observation, reward, False, not self._waiting, info | rewards | unwrapped

    def _next_study(self) -> tuple[Observation, Info]:
        return self._show(self._waiting.pop(0)), {**self._identity(), "targets": self._targets()}

    def _targets(self) -> np.ndarray:
        return self._targets_of(self.studies[self._study])

    def _names(self, values: np.ndarray) -> str:
        return ", ".join(compress(self.label_names, values == PRESENT)) or "no finding"

    def _caption(self) -> str:
        return f"This study: {self._names(self._targets())}\n{self._last_step}".strip()
