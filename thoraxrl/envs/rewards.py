"""The reward for a finished report: a weighted mean of terms, times the penalty factor."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thoraxrl.data.studies import OBSERVATIONS, Study
from thoraxrl.data.text import readable
from thoraxrl.data.vocabulary import END
from thoraxrl.envs.batch import Played
from thoraxrl.envs.settings import RewardSettings
from thoraxrl.errors import UserError, suggest
from thoraxrl.functions import PluginFunction, find_function, instance_of, report_arguments
from thoraxrl.metrics.bleu import sentence_bleu
from thoraxrl.metrics.findings.decided import ALL_FINDINGS, name_findings
from thoraxrl.metrics.findings.labeller import make_labeller
from thoraxrl.metrics.meteor import meteor
from thoraxrl.metrics.rouge import rouge_l
from thoraxrl.metrics.tokens import Lexicon, Scores, Texts


@dataclass(frozen=True)
class ReportPairs:
    """Generated reports beside their references. Each has its end token, unless it was cut short."""

    candidates: Texts
    references: Texts
    lexicon: Lexicon
    studies: Sequence[Study] = ()

    def without_end(self) -> tuple[Texts, Texts]:
        return _without_end(self.candidates), _without_end(self.references)

    def words(self) -> list[tuple[list[str], list[str]]]:
        """Each candidate and its reference as lists of words."""
        candidates, references = map(self.lexicon.unpack, self.without_end())
        return list(zip(candidates, references, strict=True))

    def texts(self) -> tuple[list[str], list[str]]:
        """The candidates and the references, each as one string."""
        candidates, references = (list(map(" ".join, self.lexicon.unpack(side))) for side in self.without_end())
        return candidates, references


class RewardTerm(ABC):
    """One term of the reward. Its constructor takes the term's entry in `reward.options`."""

    @abstractmethod
    def __call__(self, pairs: ReportPairs) -> Scores:
        """One number for each pair, usually from 0 to 1."""


class Bleu4(RewardTerm):
    def __call__(self, pairs: ReportPairs) -> Scores:
        # Without the end token among the n-grams, training learns to stop in mid-sentence.
        return sentence_bleu(pairs.candidates, pairs.references)


class Meteor(RewardTerm):
    def __call__(self, pairs: ReportPairs) -> Scores:
        return meteor(*pairs.without_end(), pairs.lexicon)


class RougeL(RewardTerm):
    def __call__(self, pairs: ReportPairs) -> Scores:
        return rouge_l(*pairs.without_end())


class Findings(RewardTerm):
    """F1 between the findings that the two reports name. Where both have "No Finding", times `normal`.

    Most studies are normal, so at 1 it pays to name a finding only when that is likelier than not.
    """

    def __init__(self, labeller: str = "rules", normal: float = 1.0) -> None:
        self._labeller, self._normal = make_labeller(labeller), normal

    def __call__(self, pairs: ReportPairs) -> Scores:
        candidates, references = pairs.texts()
        written, wanted = map(self._labeller.named, (candidates, references))
        f1 = (
            self._labeller.reads(references)
            * 2
            * (written & wanted).sum(1)
            / np.maximum(written.sum(1) + wanted.sum(1), 1)
        )
        return f1 * np.where((written & wanted)[:, OBSERVATIONS.index("No Finding")], self._normal, 1)


class NetBenefit(RewardTerm):
    """+1 for each finding that the report rightly states, and -threshold / (1 - threshold) for each that it invents.

    So it pays to state a finding that is likelier than its threshold. A wrong sentence costs the text terms too, so the
    default is learnt as about 0.14. `thresholds` gives single findings their own.
    """

    def __init__(
        self,
        threshold: float = 0.07,
        incidental_threshold: float = 0.3,
        thresholds: Mapping[str, float] | None = None,
        labeller: str = "rules",
    ) -> None:
        each = {name: threshold if name in OBSERVATIONS else incidental_threshold for name in ALL_FINDINGS}
        for name in (thresholds or {}).keys() - each.keys():
            raise UserError(f"The reward 'net_benefit' knows no finding '{name}'. {suggest(name, ALL_FINDINGS)}")
        cuts = np.array(list((each | dict(thresholds or {})).values()))
        if not ((cuts >= 0) & (cuts < 1)).all():
            raise UserError("The thresholds of the reward 'net_benefit' must be from 0 to below 1.")
        self._labeller, self._costs = make_labeller(labeller), cuts / (1 - cuts)

    def __call__(self, pairs: ReportPairs) -> Scores:
        candidates, references = pairs.texts()
        written, wanted = (name_findings(self._labeller, side, ALL_FINDINGS) for side in (candidates, references))
        benefit = (written & wanted).sum(1) - (written & ~wanted) @ self._costs
        return np.where(self._labeller.reads(references), benefit, 0.0)


class FunctionReward(RewardTerm):
    """As in TRL, None is no reward from this term."""

    def __init__(self, function: PluginFunction) -> None:
        self._function = function

    def __call__(self, pairs: ReportPairs) -> Scores:
        completions = [readable(words) for words, _ in pairs.words()]
        references, rows = [study.report or "" for study in pairs.studies], [study.row() for study in pairs.studies]
        return self._function(report_arguments(completions, references, rows), for_none=0)


def make_term(name: str, settings: RewardSettings) -> RewardTerm:
    found, options = find_function("rewards", name, RewardTerm), settings.options.get(name, {})
    if isinstance(found, type) and issubclass(found, RewardTerm):
        return instance_of(name, found, options, settings.device)
    return FunctionReward(PluginFunction(name, found, options, settings.device))


class ReportReward:
    def __init__(self, settings: RewardSettings) -> None:
        self._settings = settings
        for name in settings.weights:
            find_function("rewards", name, RewardTerm)
        self._terms = {name: make_term(name, settings) for name, weight in settings.weights.items() if weight > 0}

    def __call__(self, pairs: ReportPairs) -> Played:
        weights, exponent, terms = self._settings.weights, self._settings.penalty_exponent, {}
        reward, empty = np.zeros(len(pairs.candidates.starts)), _without_end(pairs.candidates).lengths == 0
        for name, term in self._terms.items():
            scores = np.asarray(term(pairs), np.float64)
            if scores.shape != reward.shape or not np.isfinite(scores).all():
                raise UserError(f"The reward '{name}' must return one finite number for each pair of reports.")
            # Saying nothing is paid nothing, and still pays its penalties.
            terms[name] = np.where(empty, scores.clip(max=0), scores)
            reward += weights[name] / sum(weights.values()) * terms[name]
        return Played(reward if exponent is None else reward * penalty_factor(reward, exponent), terms)


def penalty_factor(reward: Scores, alpha: float) -> Scores:
    """Scale for a report's reward: near 2 for a poor report, falling toward 1 for a good one."""
    return (1 - np.tanh(reward)) ** alpha + 1


def _without_end(texts: Texts) -> Texts:
    return texts.shortened(texts.ids[texts.ends - 1] == END)
