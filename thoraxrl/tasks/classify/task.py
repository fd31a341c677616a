"""Classification: its environment, its network and its validation."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from torch import Tensor

from thoraxrl import plugins
from thoraxrl.agents.classifier.network import MAIN, Classifier
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.priors import PriorAgent
from thoraxrl.agents.settings import ClassifierSpec
from thoraxrl.data.studies import Dataset
from thoraxrl.envs import CLASSIFY_ENV_ID
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.classify import LabelTargets
from thoraxrl.envs.contract import check_classification_env
from thoraxrl.envs.making import find_spec
from thoraxrl.envs.wrappers import carry_reward_wrappers
from thoraxrl.errors import TrainingError
from thoraxrl.functions import by_column
from thoraxrl.metrics.bootstrap import System, value
from thoraxrl.metrics.calibration import NEVER, Calibration
from thoraxrl.metrics.findings.labeller import unread_message
from thoraxrl.metrics.label_scores import LabelScores, Predictions
from thoraxrl.metrics.labels import auc_per_label, mean_of_defined, prevalence
from thoraxrl.metrics.plugged_in import with_metrics
from thoraxrl.recipes.classify import ClassifyRecipe
from thoraxrl.tasks.classify.episodes import Episodes
from thoraxrl.tasks.classify.payoffs import RewardRange, gains_of, try_both_calls
from thoraxrl.tasks.observing import observe
from thoraxrl.tasks.task import FIXED_SEEDS, Labelled, Metrics, Task

SURVEYED_BATCHES = 64


class LabelPrediction(NamedTuple):
    study: str
    patient: str
    logits: np.ndarray
    q_gaps: np.ndarray
    targets: np.ndarray
    reward: float
    taken: np.ndarray
    """Which calls were made at any step of the study."""


def stacked(records: Sequence[LabelPrediction], field: str) -> np.ndarray:
    return np.stack([getattr(record, field) for record in records])


def share_taken(records: Sequence[LabelPrediction], spec: ClassifierSpec) -> dict[str, float]:
    """For each decision, the share of the studies in which it was taken."""
    return {name: float(stacked(records, "taken")[:, spec.labels.index(name)].mean()) for name in spec.decisions}


def predictions_of(records: Sequence[LabelPrediction], fitted: dict[str, Any]) -> Predictions:
    calibration = Calibration.of(fitted)
    probabilities = calibration.probabilities(stacked(records, fitted["head"]))
    return Predictions(probabilities, calibration.calls(probabilities), stacked(records, "q_gaps"))


class ClassifyTask(Task[ClassifyRecipe, LabelPrediction]):
    DEFAULT_ENV, ENV_ATTRIBUTE = CLASSIFY_ENV_ID, "label_names"

    _reward_range: RewardRange | None = None
    _mean_gains: list[np.ndarray] | None = None

    @property
    def agents(self) -> int:
        return 1 + len(self.recipe.classifier.priors)

    def find_plugins(self) -> None:
        super().find_plugins()
        for name in self.recipe.classifier.priors:
            plugins.find("priors", name, PriorAgent)

    def model_spec(self, env: gymnasium.Env) -> ClassifierSpec:
        recipe = self.recipe
        check_classification_env(env, recipe.images.size, self.agents)
        labels = list(env.get_wrapper_attr("label_names"))
        backbone = recipe.backbone.model_copy(update={"fine_tune_size": None} if recipe.backbone.frozen else {})
        decisions = list(env.get_wrapper_attr("decision_names")) if env.has_wrapper_attr("decision_names") else []
        return ClassifierSpec(
            images=recipe.images, backbone=backbone, classifier=recipe.classifier, labels=labels, decisions=decisions
        )

    def labelled(self, envs: EnvBatch, keys: Sequence[Key], spec: ClassifierSpec) -> Iterator[Labelled]:
        """A label is 1 where calling it present pays more. Only with RL off is it the true one."""
        for part in try_both_calls(envs, keys, (self.agents, len(spec.labels))):
            gains = gains_of(part.rewards)
            labels = np.where(np.isnan(gains), -1, gains > 0) if self.recipe.td.td_weight else part.targets
            rewards = self.scaled_rewards(part.rewards.swapaxes(1, 2), spec).swapaxes(1, 2)
            yield Labelled(part.observations, labels, part.patients, rewards)

    def scaled_rewards(self, rewards: np.ndarray, spec: ClassifierSpec) -> np.ndarray:
        """[..., labels], as the Q head learns them."""
        if not spec.classifier.q_logits:
            return rewards
        if self._reward_range is None:
            self._reward_range = RewardRange.of(self._payoffs("train", spec)[1], with_zero=self.recipe.td.discount > 0)
        return self._reward_range.scaled(rewards)

    def _payoffs(self, split: str, spec: ClassifierSpec) -> tuple[np.ndarray, np.ndarray]:
        """The targets of some of a split's studies, and what each call pays for them."""
        with EnvBatch(self.env_maker(split, spec).for_scoring) as envs:
            batches = self.survey_batches(envs, np.random.default_rng(FIXED_SEEDS[split]))[:SURVEYED_BATCHES]
            parts = (part for keys in batches for part in try_both_calls(envs, keys, (self.agents, len(spec.labels))))
            targets, rewards = zip(*((part.targets, part.rewards) for part in parts), strict=True)
        return np.concatenate(targets), np.concatenate(rewards)

    def _gains(self, targets: np.ndarray, spec: ClassifierSpec) -> np.ndarray:
        """How much more the environment pays, on average, for "present" than for "absent" at each of the `targets`."""
        if self._mean_gains is None:
            truth, rewards = self._payoffs("validation", spec)
            gains = np.ma.masked_invalid(gains_of(rewards))
            # Where a kind of study was not met, a right call is taken to pay as much more as it does by default.
            self._mean_gains = [
                np.ma.masked_where(truth != side, gains).mean(0).filled(4 * side - 2) for side in (0, 1)
            ]
        return np.where(targets > 0, self._mean_gains[1], self._mean_gains[0])

    def episodes(self, studies: int) -> int:
        return math.ceil(studies / self._setting("episode_length"))

    def model_after(
        self, stage: str, spec: ClassifierSpec, weights: dict[str, Tensor]
    ) -> tuple[Any, dict[str, Tensor]]:
        """Until the diagnostic agent has been trained, the priors decide alone, as they do in validation."""
        if stage != "priors":
            return spec, weights
        alone = spec.classifier.model_copy(update={"diagnostic": False, "probe_share": 0})
        kept = {name: each for name, each in weights.items() if not name.startswith(("team.diagnostic.", "team.probe"))}
        return spec.model_copy(update={"classifier": alone}), kept

    def fit_to_validation(self, records: Sequence[LabelPrediction], spec: ClassifierSpec, stage: str) -> dict[str, Any]:
        head, targets = self._head(stage), stacked(records, "targets")
        fitted: dict[str, Any] = {
            "head": head,
            **Calibration.fit(stacked(records, head), targets, self._gains(targets, spec)).model_dump(),
            "warnings": [],
        }
        if (unfitted := (targets.max(0) <= 0) & spec.is_finding).any():
            never = unfitted & ((self.prevalence(spec) == 0) | (targets.max(0) < 0))
            fitted["thresholds"] = np.where(never, NEVER, fitted["thresholds"]).tolist()
            outcomes = {"called only above every validation study's score": unfitted & ~never, "never called": never}
            fitted["warnings"] = [
                f"No validation study has these labels, so no threshold could be fitted, and they are {outcome}: "
                f"{', '.join(compress(spec.labels, labels))}."
                for outcome, labels in outcomes.items()
                if labels.any()
            ]
        return fitted

    def prevalence(self, spec: ClassifierSpec, split: str = "train") -> np.ndarray:
        if self.dataset is None:
            targets, _ = self._payoffs(split, spec)
        else:
            of = self._targets(self.dataset, spec)
            targets = np.stack([of(study) for study in self.studies(split)])
        return prevalence(targets)

    def warnings(self, spec: ClassifierSpec) -> Iterator[str]:
        yield from super().warnings(spec)
        if spec.decisions and not self.recipe.td.discount:
            yield f"td.discount is 0, so nothing that pays at a later step counts for: {', '.join(spec.decisions)}."
        if self.dataset and self.env_id == self.DEFAULT_ENV and (unread := self._targets(self.dataset, spec).unread):
            yield f"{unread_message(len(unread), len(self.dataset.studies))}. Their labels are unknown."

    def _targets(self, dataset: Dataset, spec: ClassifierSpec) -> LabelTargets:
        return LabelTargets(dataset, spec.labels, self._setting("uncertain"), self._setting("labeller"))

    def _head(self, stage: str) -> str:
        """The output that answers. With no supervised loss, the probability head is still random."""
        return "logits" if stage == "priors" or self.recipe.td.supervision else "q_gaps"

    def system(self, records: Sequence[LabelPrediction], spec: ClassifierSpec, fitted: dict[str, Any]) -> System:
        answers = predictions_of(records, fitted)
        scores = LabelScores(spec.labels, [answers], stacked(records, "targets"))
        return self.with_own_metrics(scores, records, answers, spec)

    def with_own_metrics(
        self, system: System, records: Sequence[LabelPrediction], answers: Predictions, spec: ClassifierSpec
    ) -> System:
        own = answers.arguments(stacked(records, "targets"))
        arguments = by_column(self.rows_of(records)) | {name: each[:, spec.is_finding] for name, each in own.items()}
        return with_metrics(system, self.metrics, arguments)

    def summarise(self, records: Sequence[LabelPrediction], spec: ClassifierSpec, stage: str) -> Metrics:
        targets, own = stacked(records, "targets"), {}
        if self.metrics:
            system = self.system(records, spec, self.fit_to_validation(records, spec, stage))
            own = system(np.ones((1, len(records))))
        return {
            **{metric.name: value(own[metric.name]) for metric in self.metrics},
            **{f"taken/{name}": share for name, share in share_taken(records, spec).items()},
            "mean_auc": mean_of_defined(auc_per_label(stacked(records, self._head(stage)), targets)),
            "q_mean_auc": mean_of_defined(auc_per_label(stacked(records, "q_gaps"), targets)),
            "reward": float(stacked(records, "reward").mean()),
        }

    def _wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        return carry_reward_wrappers(env)

    def _env_arguments(self, spec: ClassifierSpec | None) -> dict[str, Any]:
        length = self.recipe.episode_length
        return {
            "agents": self.agents,
            "uncertain": self.recipe.uncertain,
            "labeller": self.recipe.labeller,
            "episode_length": min(length, find_spec(self.env_id).max_episode_steps or length),
        }

    def _fixed_arguments(self, spec: ClassifierSpec | None) -> dict[str, Any]:
        return {"label_names": spec.labels} if spec else {}

    def _setting(self, name: str) -> Any:
        return self.pinned.get(name, self._env_arguments(None)[name])

    def _run_batch(
        self, network: Classifier, envs: EnvBatch, keys: Sequence[Key], compute: Compute, stage: str
    ) -> list[LabelPrediction]:
        episodes, is_finding = Episodes(envs, keys), np.array(network.spec.is_finding)
        records: list[list[LabelPrediction]] = [[] for _ in keys]
        unanswered: dict[int, LabelPrediction] = {}
        while episodes.rows:
            views = observe(envs, episodes.observations, compute)
            with compute.autocast():
                outputs = network(views, priors_only=stage == "priors")
            logits, gaps = outputs.logits.cpu().numpy(), outputs.q_gaps.cpu().numpy()
            if not np.isfinite([logits, gaps]).all():
                raise TrainingError("The classifier's scores are not finite.")
            transition = episodes.step(gaps > 0)
            for place, (row, info) in enumerate(zip(transition.rows, transition.infos, strict=True)):
                study = str(info.get("study", f"{keys[row].seed}-{len(records[row])}"))
                step, outputs_of_main = transition.steps[place], (logits[place, MAIN], gaps[place, MAIN])
                reward, taken = step.reward, gaps[place, MAIN] > 0
                if earlier := unanswered.pop(row, None):
                    reward, taken = reward + earlier.reward, taken | earlier.taken
                patient, targets = info.get("patient", study), transition.targets[place]
                record = LabelPrediction(study, patient, *outputs_of_main, targets, reward, taken)
                # A step at which only decisions count has put the answer off.
                if (counted := transition.mask[place]).any() and not (counted & is_finding).any() and not step.ended:
                    unanswered[row] = record
                else:
                    records[row].append(record)
        # An episode that ended early, as under a time limit, must not take its remaining studies out of the scores.
        rest = [rest for key, seen in zip(keys, records, strict=True) if (rest := _unvisited(key, len(seen)))]
        return [*chain(*records), *(self._run_batch(network, envs, rest, compute, stage) if rest else ())]


def _unvisited(key: Key, visited: int) -> Key | None:
    options = key.options or {}
    studies = options.get("studies", [])[visited:]
    return Key(key.seed + 1, options | {"studies": studies}) if len(studies) else None
