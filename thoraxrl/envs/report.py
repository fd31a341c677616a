"""Writing a report, one token at a time."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces

from thoraxrl.data.references import fitted_text, make_reference, training_vocabulary, writer_vocabulary
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import Dataset, Need, Study
from thoraxrl.data.text import readable
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from thoraxrl.envs.base import Info, Observation, StudyEnv, is_choice, view_spaces
from thoraxrl.envs.rewards import ReportPairs, ReportReward
from thoraxrl.envs.settings import RewardSettings
from thoraxrl.files import PathLike
from thoraxrl.metrics.tokens import Ids, Lexicon, Scores, Texts


class ReferenceTexts:
    """A split's references as ids. Words that the writer lacks get ids of their own, after its vocabulary."""

    def __init__(self, dataset: Dataset, studies: Sequence[Study], text: TextSettings, vocabulary: Vocabulary) -> None:
        kept = training_vocabulary(dataset, text, vocabulary.words) if text.protocol == "published" else vocabulary
        self.references = [make_reference(study.report or "", text, kept) for study in studies]
        self.lexicon = Lexicon(chain(vocabulary.words, *(words for words, _ in self.references)))
        self.ids = self.lexicon.pack([*words, *[SPECIAL_WORDS[END]] * whole] for words, whole in self.references)


class ReportEnv(StudyEnv):
    """`thoraxrl/ReportGeneration-v0`: write the report of one study.

    ## Action
    `Discrete(len(vocabulary))`: the next token. Token 0 ends the report.

    ## Observation
    - `images`: uint8 `[views, image_size, image_size]`; a view that the study lacks is black.
    - `views`: 1 for each view that the study has.
    - `tokens`: `[max_tokens]`, the report so far, padded with 0.

    ## Reward
    0 until the report ends. Then `((1 - tanh r) ** penalty_exponent + 1) * r`, where `r` is the weighted
    mean of BLEU-4, METEOR and ROUGE-L against the reference. An empty report earns 0, or less
    where a term is negative for it.

    ## Start
    A random study, or `options={"study": index}`. `info` holds `study` and `patient` (ids), `report` (as
    it was written), `reference` (its words) and `target` (the ids to teach, padded with -1).

    ## End
    Terminated at the end token, or after `max_tokens` tokens.

    ## Arguments
    - `data`: a data set's folder or table. Without it, built-in phantoms.
    - `split`, `image_size`, `render_mode`.
    - `text`, `reward`: the groups of settings with these names, as mappings.
    - `vocabulary`: the words by id. Without it, those of the training split.
    """

    def __init__(
        self,
        data: Dataset | PathLike | None = None,
        split: str = "train",
        image_size: int = 224,
        text: TextSettings | Mapping[str, Any] | None = None,
        reward: RewardSettings | Mapping[str, Any] | None = None,
        vocabulary: Sequence[str] | None = None,
        render_mode: str | None = None,
    ) -> None:
        text = TextSettings.parse(text or {})
        self._reward = ReportReward(RewardSettings.parse(reward or {}))
        super().__init__(data, split, image_size, render_mode)
        self._text = self.dataset.derive(("fitted", text), lambda: fitted_text(self.dataset, text))
        known = writer_vocabulary(self.dataset, text) if vocabulary is None else Vocabulary(vocabulary)
        self.vocabulary, self._vocabulary = known.words, known
        self._texts = self.dataset.derive(
            ("references", split, len(self.studies), self._text, known.words),
            lambda: ReferenceTexts(self.dataset, self.studies, self._text, known),
        )
        self.action_space = spaces.Discrete(len(known))
        tokens = spaces.Box(0, len(known) - 1, (self._text.token_limit,), np.int64)
        self.observation_space = spaces.Dict({**view_spaces(*self._shape[:2]), "tokens": tokens})
        self._tokens: list[int] = []

    @staticmethod
    def needs(dataset: Dataset) -> Need:
        return "report"

    def epoch(self, random: np.random.Generator | None = None) -> list[dict[str, Any]]:
        """Reset options that visit each study once: shuffled by `random`, or else in order."""
        return [{"study": study} for study in self._order(random)]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        self._tokens = []
        if (study := (options or {}).get("study")) is None and options and "studies" in options:
            raise ValueError('this environment takes one study: options={"study": index}')
        observation = self._observe(self._draw_study() if study is None else self._checked(study))
        reference = self._texts.references[self._study]
        target = reference.target(self._vocabulary, self._text.token_limit)
        return observation, {
            **self._identity(),
            "report": self.studies[self._study].report,
            "reference": tuple(reference.words),
            "target": self._padded(target, -1),
        }

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        if not is_choice(action, len(self.vocabulary)):
            raise ValueError(f"{action} is not a token: the vocabulary has {len(self.vocabulary)}")
        if self._finished():
            raise RuntimeError("the report has ended: call reset")
        self._tokens.append(int(action))
        reward = 0.0
        if self._finished():
            reward = float(self._rewards(np.array([self._study]), Texts.pack([self._tokens]))[0])
        return self._observe(self._study), reward, self._finished(), False, {}

    @staticmethod
    def play(envs: Sequence[ReportEnv], reports: Texts) -> Scores:
        """What stepping each report through its freshly reset environment would earn, in one batch."""
        return envs[0]._rewards(np.array([env._study for env in envs]), reports)

    def _rewards(self, studies: Ids, reports: Texts) -> Scores:
        return self._reward(ReportPairs(reports, self._texts.ids.take(studies), self._texts.lexicon))

    def _finished(self) -> bool:
        return self._tokens[-1:] == [END] or len(self._tokens) == self._text.token_limit

    def _observe(self, study: int) -> Observation:
        return {**self._show(study), "tokens": self._padded(self._tokens, END)}

    def _padded(self, tokens: list[int], padding: int) -> Ids:
        return np.array(tokens + [padding] * (self._text.token_limit - len(tokens)), np.int64)

    def _caption(self) -> str:
        written = readable(self._vocabulary.decode(self._tokens))
        return f"Written: {written}\nReference: {readable(self._texts.references[self._study].words)}"
