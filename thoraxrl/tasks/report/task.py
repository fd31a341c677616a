"""Report generation: its environment, its network and its validation."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, compress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from torch import Tensor

from thoraxrl import plugins
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.settings import ClassifierSpec, GuideSpec, PretrainedText, WriterSpec
from thoraxrl.agents.writer import Writer
from thoraxrl.agents.writer.decoding import Sequences, generate
from thoraxrl.algorithms import make_algorithm
from thoraxrl.data.references import fitted_text, some_of, training_text, writer_vocabulary
from thoraxrl.data.settings import MOST_TOKENS, TextSettings
from thoraxrl.data.studies import CHEXPERT_FINDINGS
from thoraxrl.data.subwords import SubwordVocabulary, training_subwords
from thoraxrl.data.text import readable
from thoraxrl.data.vocabulary import END, UNKNOWN, Vocabulary
from thoraxrl.envs import REPORT_ENV_ID
from thoraxrl.envs.base import Info
from thoraxrl.envs.batch import EnvBatch, Key, patients_of
from thoraxrl.envs.contract import check_report_env
from thoraxrl.envs.making import find_spec
from thoraxrl.envs.rewards import RewardTerm
from thoraxrl.errors import UserError
from thoraxrl.functions import find_function, report_arguments
from thoraxrl.metrics.bootstrap import System, overall, value
from thoraxrl.metrics.findings.decided import ALL_FINDINGS, name_findings
from thoraxrl.metrics.findings.labeller import Labeller, NoLabeller, make_labeller, unread_message
from thoraxrl.metrics.plugged_in import with_metrics
from thoraxrl.metrics.reports import Reports, score_with_findings
from thoraxrl.recipes.report import ReportRecipe
from thoraxrl.storage.model import read_description
from thoraxrl.tasks.observing import observe
from thoraxrl.tasks.report.grounding import grounded_report, is_grounded, plain_statements
from thoraxrl.tasks.report.sentences import NAMES_ALONE, TrainingSentences
from thoraxrl.tasks.task import Labelled, Metrics, Task

# The paper's ratio. Unlike the reward it is not a setting, so it can compare runs whose rewards differ.
TEXT_SCORE_WEIGHTS = {"bleu_4": 5 / 11, "meteor": 1 / 11, "rouge_l": 5 / 11}


class ReportPrediction(NamedTuple):
    study: str
    patient: str
    words: list[str]
    reference: list[str]
    original: str
    """The reference before any cleaning."""
    reward: float


class Subwords(NamedTuple):
    pretrained: PretrainedText
    vocabulary: SubwordVocabulary
    longest: int
    """The tokens of the longest training report."""


class ReportTask(Task[ReportRecipe, ReportPrediction]):
    DEFAULT_ENV, ENV_ATTRIBUTE = REPORT_ENV_ID, "vocabulary"

    def find_plugins(self) -> None:
        super().find_plugins()
        make_algorithm(self.recipe.policy_gradient)
        make_labeller(self.recipe.labeller)
        plugins.find("writers", self.recipe.writer.name, Writer)
        for name in self.recipe.reward.weights:
            find_function("rewards", name, RewardTerm)

    @cached_property
    def text(self) -> TextSettings:
        """With `max_tokens` fitted to the data, and to the time that the environment allows."""
        text = TextSettings.parse(self.pinned.get("text") or self.recipe.text)
        if text.max_tokens is not None:
            return text
        longest = (fitted_text(self.dataset, text) if self.dataset else text).token_limit
        if self._subwords and text.protocol == "default":
            longest = min(max(longest, self._subwords.longest), MOST_TOKENS)
        return text.model_copy(update={"max_tokens": min(longest, find_spec(self.env_id).max_episode_steps or longest)})

    @cached_property
    def _subwords(self) -> Subwords | None:
        """For a writer with a tokenizer of its own."""
        settings, text = self.recipe.writer, TextSettings.parse(self.pinned.get("text") or self.recipe.text)
        kind = plugins.find("writers", settings.name, Writer)
        plugins.check_options(settings.name, kind, settings.options, fixed=2)
        if (pretrained := kind.pretrained_text(settings.options)) is None:
            return None
        if self.dataset is None:
            raise UserError(f"The writer '{settings.name}' needs a data set, whose reports say which tokens it learns.")
        # A grounded writer is taught statements that are in no report.
        known = writer_vocabulary(self.dataset, text).words
        stated = plain_statements(known, self._labeller).values() if self._wants_grounding else ()
        also = [*(tuple(each.split()) for each in stated), *(each for each in NAMES_ALONE if {*each} <= {*known})]
        return Subwords(pretrained, *training_subwords(self.studies("train"), pretrained.tokenizer, text, also))

    def model_spec(self, env: gymnasium.Env) -> WriterSpec:
        recipe = self.recipe
        check_report_env(env, recipe.images.size, self.text.token_limit)
        self._require_readable_findings()
        vocabulary, writer = list(env.get_wrapper_attr("vocabulary")), recipe.writer
        sentences, stated_as, words, subwords = [], {}, vocabulary, self._subwords
        if subwords and self.dataset:
            if vocabulary != list(subwords.vocabulary):
                raise UserError(
                    f"For '{writer.name}', the environment must take `vocabulary`, and hand it to ReportEnv."
                )
            words = list(writer_vocabulary(self.dataset, self.text))
        if writer.whole_sentences or self._wants_grounding:
            said = TrainingSentences(self.studies("train"), self.text)
            if self._wants_grounding and said.can_be_grounded():
                stated_as = plain_statements(words, self._labeller)
            sentences = said.allowed(words, self._labeller, stated_as) if writer.whole_sentences else []
        if subwords:
            sentences = [each for each in sentences if UNKNOWN not in subwords.vocabulary.encode(each.text.split())]
        return WriterSpec(
            images=recipe.images,
            backbone=recipe.backbone,
            writer=recipe.writer,
            decoding=recipe.decoding,
            text=self.text,
            guide=guide_spec(recipe),
            vocabulary=vocabulary,
            sentences=sentences,
            findings=list(ALL_FINDINGS if stated_as else CHEXPERT_FINDINGS),
            stated_as=stated_as,
            pretrained=subwords.pretrained if subwords else None,
        )

    @property
    def _wants_grounding(self) -> bool:
        return self.recipe.writer.grounded and self.recipe.writer.calls_findings

    def warnings(self, spec: WriterSpec) -> Iterator[str]:
        yield from super().warnings(spec)
        text, studies = spec.text, self.studies("train")
        lengths = training_text(self.dataset, text.protocol).lengths if self.dataset else []
        if cut := sum(length > text.token_limit for length in lengths):
            yield (
                f"text.max_tokens is {text.token_limit}, so {cut} of the {len(lengths)} training reports are cut "
                f"short. The longest has {max(lengths)} tokens."
            )
        if studies and (text.count_by != "patient" or text.min_count == 1):
            yield "With this text.count_by or text.min_count, the model can hold words from one patient's reports."
        if unread := self._unread(make_labeller(self.recipe.labeller)):
            yield f"{unread_message(unread, len(self._some_reports))}. No findings are learnt from them, or scored."
        if spec.writer.whole_sentences and not spec.sentences:
            cause = "too few sentences are shared between patients" if studies else "the environment has no data set"
            yield f"writer.whole_sentences has no effect, since {cause}. The writer chooses freely, word by word."
        if self._wants_grounding and not spec.stated_as:
            yield "writer.grounded has no effect, since too few training sentences describe a normal chest in English."
        if spec.writer.calls_findings and (spec.sentences or spec.stated_as):
            found = name_findings(self._labeller, self._some_reports, spec.findings).sum(0)
            sayable = {name for sentence in spec.sentences for name in sentence.asserts}.union(spec.stated_as)
            if unsayable := [name for name in compress(spec.findings, found) if name not in sayable]:
                yield f"Too few patients share words for these, so they are never reported: {', '.join(unsayable)}."

    @cached_property
    def _labeller(self) -> Labeller:
        labeller = make_labeller(self.recipe.labeller)
        return NoLabeller() if 2 * self._unread(labeller) > len(self._some_reports) else labeller

    @cached_property
    def _some_reports(self) -> list[str]:
        return [study.report for study in some_of(self.studies("train")) if study.report]

    def _unread(self, labeller: Labeller) -> int:
        return int((~labeller.reads(self._some_reports)).sum())

    def _require_readable_findings(self) -> None:
        recipe, needs = self.recipe, {}
        if recipe.select_by in ("finding_f1", "key_finding_f1"):
            needs[f"select_by={recipe.select_by}"] = recipe.labeller
        if recipe.reward.weights.get("findings") and recipe.policy_gradient.epochs:
            needs["The findings reward"] = recipe.reward.options.get("findings", {}).get("labeller", "rules")
        for what, name in needs.items():
            if 2 * (unread := self._unread(make_labeller(name))) > len(self._some_reports):
                raise UserError(f"{what} cannot be used: {unread_message(unread, len(self._some_reports))}.")

    def labelled(self, envs: EnvBatch, keys: Sequence[Key], spec: WriterSpec) -> Iterator[Labelled]:
        observations, infos = envs.reset(keys)
        yield Labelled(observations, self.true_labels(infos, spec).astype(np.int8), patients_of(keys, infos))

    def true_labels(self, infos: Sequence[Info], spec: WriterSpec) -> np.ndarray:
        reports = [original_of(info, spec) for info in infos]
        return name_findings(self._labeller, reports, spec.findings) & self._labeller.reads(reports)[:, None]

    def reference_findings(self, infos: Sequence[Info], writer: Writer) -> Tensor | None:
        """[studies, findings], for a writer that calls findings first."""
        if writer.finding_classifier is None:
            return None
        return torch.from_numpy(self.true_labels(infos, writer.spec)).to(writer.finding_classifier.codes.device)

    def reference_sequences(self, infos: Sequence[Info], spec: WriterSpec, calls: Tensor | None) -> Sequences:
        """What cross-entropy teaches. A grounded writer is taught to state its `calls`, and no other finding."""
        steps, targets = spec.text.token_limit, [target_of(info) for info in infos]
        if spec.stated_as and calls is not None:
            vocabulary = spec.make_vocabulary()
            for row, labels in enumerate(calls.tolist()):
                words, findings = vocabulary.decode(targets[row].tolist()), compress(spec.findings, labels)
                sentences = grounded_report(words, findings, spec.stated_as, steps)
                targets[row] = np.array([*vocabulary.encode(list(chain(*sentences))), END])
        tokens = np.stack([np.pad(each, (0, steps), constant_values=END)[:steps] for each in targets])
        return Sequences(tokens[:, None], np.array([[min(len(each), steps)] for each in targets]))

    def ungrounded(self, written: Sequences, calls: Tensor | None, spec: WriterSpec) -> np.ndarray:
        """[studies, tries]: the reports of a grounded writer that depart from its `calls`, as a grammar's never do."""
        if calls is None or spec.sentences or not spec.stated_as:
            return np.zeros(written.lengths.shape, bool)
        decode, decided = spec.make_vocabulary().decode, [list(compress(spec.findings, c)) for c in calls.tolist()]
        studies = zip(written.tokens, decided, strict=True)
        return ~np.array([[is_grounded(decode(each), own, spec.stated_as) for each in tries] for tries, own in studies])

    def system(self, records: Sequence[ReportPrediction], *_: Any) -> System:
        reports, references = [record.words for record in records], [record.reference for record in records]
        scores = score_with_findings(reports, references, [record.original for record in records], self._labeller)
        return self.with_own_metrics(scores, records, reports)

    def with_own_metrics(self, system: System, records: Sequence[ReportPrediction], reports: Reports) -> System:
        if not self.metrics:
            return system
        texts = list(map(readable, reports)), [record.original for record in records]
        return with_metrics(system, self.metrics, report_arguments(*texts, self.rows_of(records)))

    def summarise(self, records: Sequence[ReportPrediction], spec: WriterSpec, stage: str) -> Metrics:
        estimates = overall(self.system(records)(np.ones((1, len(records)))))
        scores = {name: value(each) for name, each in estimates.items()}
        return {
            **scores,
            "text_score": sum(weight * (scores[name] or 0) for name, weight in TEXT_SCORE_WEIGHTS.items()),
            "reward": float(np.mean([record.reward for record in records])),
            "distinct_reports": len({tuple(record.words) for record in records}),
        }

    def _env_arguments(self, spec: WriterSpec | None) -> dict[str, Any]:
        reward = self.recipe.reward
        if "net_benefit" in reward.weights:  # It pays for the decisions, so it reads findings as they do.
            options = {"labeller": self.recipe.labeller, **reward.options.get("net_benefit", {})}
            reward = reward.model_copy(update={"options": reward.options | {"net_benefit": options}})
        return {"text": self.recipe.text, "reward": reward}

    def _fixed_arguments(self, spec: WriterSpec | None) -> dict[str, Any]:
        if spec:
            return {"text": spec.text, "vocabulary": spec.make_vocabulary() if spec.pretrained else spec.vocabulary}
        return {"text": self.text} | ({"vocabulary": self._subwords.vocabulary} if self._subwords else {})

    def _run_batch(
        self, network: Writer, envs: EnvBatch, keys: Sequence[Key], compute: Compute, stage: str
    ) -> list[ReportPrediction]:
        observations, infos = envs.reset(keys)
        views = observe(envs, observations, compute)
        with compute.autocast():
            written = generate(network, views, self.recipe.decoding)
        rewards = envs.play(*written).returns[:, 0].tolist()
        vocabulary, records = network.spec.make_vocabulary(), []
        for key, info, tokens, reward in zip(keys, infos, written.tokens[:, 0], rewards, strict=True):
            study = str(info.get("study", key.seed))
            reference, original = reference_of(info, vocabulary), original_of(info, network.spec)
            words = vocabulary.decode(tokens)
            records.append(ReportPrediction(study, info.get("patient", study), words, reference, original, reward))
        return records


def guide_spec(recipe: ReportRecipe) -> GuideSpec | None:
    if recipe.guide is None:
        return None
    _, classifier, fitted = read_description(recipe.guide)
    if not isinstance(classifier, ClassifierSpec):
        raise UserError(f"guide: {recipe.guide} is not a classifier.")
    same = (classifier.images, classifier.backbone.name) == (recipe.images, recipe.backbone.name)
    if not (same and recipe.backbone.frozen):
        raise UserError(f"A guided writer takes its images and its backbone, frozen, from {recipe.guide}.")
    return GuideSpec(**classifier.model_dump(), **{key: fitted[key] for key in ("head", "slope", "offsets")})


def target_of(info: dict[str, Any]) -> np.ndarray:
    target = np.asarray(info["target"], np.int64)
    return target[target >= 0]


def reference_of(info: dict[str, Any], vocabulary: Vocabulary) -> list[str]:
    return list(info.get("reference") or vocabulary.decode(target_of(info)))


def original_of(info: dict[str, Any], spec: WriterSpec) -> str:
    return info["report"] if "report" in info else " ".join(reference_of(info, spec.make_vocabulary()))
