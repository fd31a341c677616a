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
from thoraxrl.metrics.calibration import NEVER, Calibration
from thoraxrl.metrics.findings.labeller import unread_message
from thoraxrl.metrics.labels import auc_per_label, mean_of_defined
from thoraxrl.recipes.classify import ClassifyRecipe
from thoraxrl.tasks.classify.episodes import Episodes
from thoraxrl.tasks.observing import observe
from thoraxrl.tasks.task import Labelled, Metrics, Task


class LabelPrediction(NamedTuple):
    study: str
    patient: str
    logits: np.ndarray
    q_gaps: np.ndarray
    targets: np.ndarray
    reward: float


def stacked(records: Sequence[LabelPrediction], field: str) -> np.ndarray:
    return np.stack([getattr(record, field) for record in records])


class ClassifyTask(Task[ClassifyRecipe, LabelPrediction]):
    DEFAULT_ENV, ENV_ATTRIBUTE = CLASSIFY_ENV_ID, "label_names"

    @property
    def agents(self) -> int:
        return 1 + len(self.recipe.classifier.priors)

    def find_plugins(self) -> None:
        find_spec(self.env_id)
        for name in self.recipe.classifier.priors:
            plugins.find("priors", name, PriorAgent)

    def model_spec(self, env: gymnasium.Env) -> ClassifierSpec:
        recipe = self.recipe
        check_classification_env(env, recipe.images.size, self.agents)
        labels = list(env.get_wrapper_attr("label_names"))
        return ClassifierSpec(
            images=recipe.images, backbone=recipe.backbone, classifier=recipe.classifier, labels=labels
        )

    def labelled(self, envs: EnvBatch, keys: Sequence[Key], spec: ClassifierSpec) -> Iterator[Labelled]:
        episodes = Episodes(envs, keys)
        while observations := episodes.observations:
            yield observations, episodes.step(np.zeros((len(observations), self.agents, len(spec.labels)))).targets

    def episodes_per_update(self, stage: str) -> int:
        return math.ceil(self.recipe.stage(stage).batch_size / self._setting("episode_length"))

    def model_after(
        self, stage: str, spec: ClassifierSpec, weights: dict[str, Tensor]
    ) -> tuple[Any, dict[str, Tensor]]:
        """Until the diagnostic agent has been trained, the priors decide alone, as they do in validation."""
        if stage != "priors":
            return spec, weights
        alone = spec.classifier.model_copy(update={"diagnostic": False, "probe_share": 0})
        kept = {
            name: each for name, each in weights.items() if not name.startswith(("team.diagnostic.", "team.probe."))
        }
        return spec.model_copy(update={"classifier": alone}), kept

    def fit_to_validation(self, records: Sequence[LabelPrediction], spec: ClassifierSpec, stage: str) -> dict[str, Any]:
        # Trained by TD alone, the probability head is still random, and the Q head is all there is.
        head = "logits" if stage == "priors" or self.recipe.td.supervised_weight else "q_gaps"
        targets = stacked(records, "targets")
        fitted: dict[str, Any] = {
            "head": head,
            **Calibration.fit(stacked(records, head), targets).model_dump(),
            "warnings": [],
        }
        if (unfitted := targets.max(0) <= 0).any():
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
            with EnvBatch(self.env_maker(split, spec)) as envs:
                keys = self.evaluation_batches(envs, split)
                targets = np.concatenate([own for each in keys for _, own in self.labelled(envs, each, spec)])
        else:
            of = self._targets(self.dataset, spec)
            targets = np.stack([of(study) for study in self.studies(split)])
        return (targets > 0).sum(0) / np.maximum((targets >= 0).sum(0), 1)

    def warnings(self, spec: ClassifierSpec) -> Iterator[str]:
        yield from super().warnings(spec)
        if self.dataset and self.env_id == self.DEFAULT_ENV and (unread := self._targets(self.dataset, spec).unread):
            yield f"{unread_message(len(unread), len(self.dataset.studies))}. Their labels are unknown."

    def _targets(self, dataset: Dataset, spec: ClassifierSpec) -> LabelTargets:
        return LabelTargets(dataset, spec.labels, self._setting("uncertain"), self._setting("labeller"))

    def summarise(self, records: Sequence[LabelPrediction]) -> Metrics:
        targets = stacked(records, "targets")
        return {
            "mean_auc": mean_of_defined(auc_per_label(stacked(records, "logits"), targets)),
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
        episodes = Episodes(envs, keys)
        records: list[list[LabelPrediction]] = [[] for _ in keys]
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
                scores = (
                    logits[place, MAIN],
                    gaps[place, MAIN],
                    transition.targets[place],
                    transition.steps[place].reward,
                )
                records[row].append(LabelPrediction(study, info.get("patient", study), *scores))
        # An episode that ended early, as under a time limit, must not take its remaining studies out of the scores.
        rest = [rest for key, seen in zip(keys, records, strict=True) if (rest := _unvisited(key, len(seen)))]
        return [*chain(*records), *(self._run_batch(network, envs, rest, compute, stage) if rest else ())]


def _unvisited(key: Key, visited: int) -> Key | None:
    options = key.options or {}
    studies = options.get("studies", [])[visited:]
    return Key(key.seed + 1, options | {"studies": studies}) if len(studies) else None
