"""Writing a report, one token at a time."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from gymnasium import spaces

from thoraxrl.data.references import fitted_text, make_reference, training_vocabulary, writer_vocabulary
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.studies import Dataset, Need, Study
from thoraxrl.data.subwords import SubwordVocabulary
from thoraxrl.data.text import readable
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS, Vocabulary
from thoraxrl.envs.base import Info, Observation, StudyEnv, is_choice
from thoraxrl.envs.batch import Played
from thoraxrl.envs.rewards import ReportPairs, ReportReward
from thoraxrl.envs.settings import RewardSettings
from thoraxrl.files import PathLike
from thoraxrl.metrics.tokens import Ids, Lexicon, Texts


class ReferenceTexts:
    """A split's references as ids. Words that the writer lacks get ids of their own, after its vocabulary."""

    def __init__(self, dataset: Dataset, studies: Sequence[Study], text: TextSettings, vocabulary: Vocabulary) -> None:
        known = () if isinstance(vocabulary, SubwordVocabulary) else vocabulary.words
        kept = training_vocabulary(dataset, text, known) if text.protocol == "published" else vocabulary
        self.references = [make_reference(study.report or "", text, kept) for study in studies]
        self.lexicon = Lexicon(chain(known or SPECIAL_WORDS, *(words for words, _ in self.references)))
        self.ids = self.lexicon.pack(_ended(*reference) for reference in self.references)


def _ended(words: Sequence[str], whole: bool) -> list[str]:
    return [*words, *[SPECIAL_WORDS[END]] * whole]


class ReportEnv(StudyEnv):
    """`thoraxrl/ReportGeneration-v0`: write the report of one study.

    ## Action
    `Discrete(len(vocabulary))`: the next token. Token 0 ends the report.

    ## Observation
    - `images`: uint8 `[views, image_size, image_size]`; a view that the study lacks is black.
    - `views`: 1 for each view that the study has.
    - `indication`, `earlier_report`: text, where the data was read with that `data.context`.
    - `tokens`: `[max_tokens]`, the report so far, padded with 0.

    ## Reward
    0 until the report ends. Then `((1 - tanh r) ** penalty_exponent + 1) * r`, where `r` is the weighted
    mean of BLEU-4, METEOR and ROUGE-L against the reference. An empty report earns 0, or less
    where a term is negative for it. The last `info` holds each term in `reward_terms`.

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
        known = writer_vocabulary(self.dataset, text) if vocabulary is None else vocabulary
        known = known if isinstance(known, Vocabulary) else Vocabulary(known)
        self.vocabulary, self._vocabulary = known.words, known
        self._texts = self.dataset.derive(
            ("references", split, len(self.studies), self._text, known.words),
            lambda: ReferenceTexts(self.dataset, self.studies, self._text, known),
        )
        self.action_space = spaces.Discrete(len(known))
        tokens = spaces.Box(0, len(known) - 1, (self._text.token_limit,), np.int64)
        self.observation_space = spaces.Dict({**self._study_spaces(), "tokens": tokens})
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
        if not self._finished():
            return self._observe(self._study), 0.0, False, False, {}
        reward, terms = self.play([self], Texts.pack([self._tokens]))
        info = {"reward_terms": {name: float(each[0]) for name, each in terms.items()}}
        return self._observe(self._study), float(reward[0]), True, False, info

    @staticmethod
    def play(envs: Sequence[ReportEnv], reports: Texts) -> Played:
        """What stepping each report through its freshly reset environment would earn, in one batch."""
        return envs[0]._reward(envs[0]._pairs(np.array([env._study for env in envs]), reports))

    def _pairs(self, numbers: Ids, reports: Texts) -> ReportPairs:
        vocabulary, texts, studies = self._vocabulary, self._texts, [self.studies[number] for number in numbers]
        if not isinstance(vocabulary, SubwordVocabulary):
            return ReportPairs(reports, texts.ids.take(numbers), texts.lexicon, studies)
        written = [_ended(vocabulary.decode(ids), END in ids) for ids in reports.lists()]
        wanted = [_ended(*texts.references[number]) for number in numbers]
        lexicon = Lexicon(chain(SPECIAL_WORDS, *written, *wanted))
        return ReportPairs(lexicon.pack(written), lexicon.pack(wanted), lexicon, studies)

    def _finished(self) -> bool:
        return self._tokens[-1:] == [END] or len(self._tokens) == self._text.token_limit

    def _observe(self, study: int) -> Observation:
        return {**self._show(study), "tokens": self._padded(self._tokens, END)}

    def _padded(self, tokens: list[int], padding: int) -> Ids:
        return np.array(tokens + [padding] * (self._text.token_limit - len(tokens)), np.int64)

    def _caption(self) -> str:
        written = self._vocabulary.text(self._tokens)
        return f"Written: {written}\nReference: {readable(self._texts.references[self._study].words)}"
