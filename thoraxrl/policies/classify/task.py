"""Classification: its environment, its network and its validation."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, compress
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from thoraxrl import plugins
from thoraxrl.agents.classifier import MAIN, Classifier
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.priors import PriorAgent
from thoraxrl.agents.settings import ClassifierBlueprint
from thoraxrl.data.studies import Dataset, Need
from thoraxrl.envs import CLASSIFY_ENV_ID
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.classify import ClassificationEnv, LabelTargets
from thoraxrl.envs.contract import check_classification_env
from thoraxrl.envs.making import find_spec
from thoraxrl.errors import TrainingError
from thoraxrl.metrics.calibration import NEVER, Calibration
from thoraxrl.metrics.findings.labeller import unread_message
from thoraxrl.metrics.labels import auc_per_label, mean_of_defined
from thoraxrl.policies.classify.episodes import Episodes
from thoraxrl.policies.observing import observe
from thoraxrl.policies.recipe import ClassifyRecipe
from thoraxrl.policies.task import Labelled, Metrics, Task


class Diagnosis(NamedTuple):
    study: str
    patient: str
    logits: np.ndarray
    q_gaps: np.ndarray
    targets: np.ndarray
    reward: float


def stacked(records: Sequence[Diagnosis], field: str) -> np.ndarray:
    return np.stack([getattr(record, field) for record in records])


class ClassifyTask(Task[ClassifyRecipe, Diagnosis]):
    DEFAULT_ENV = CLASSIFY_ENV_ID

    @property
    def agents(self) -> int:
        return 1 + len(self.recipe.classifier.priors)

    def find_plugins(self) -> None:
        find_spec(self.env_id)
        for name in self.recipe.classifier.priors:
            plugins.find("priors", name, PriorAgent)

    def blueprint(self, env: gymnasium.Env) -> ClassifierBlueprint:
        recipe = self.recipe
        check_classification_env(env, recipe.images.size, self.agents)
        labels = list(env.get_wrapper_attr("label_names"))
        return ClassifierBlueprint(
            images=recipe.images, backbone=recipe.backbone, classifier=recipe.classifier, labels=labels
        )

    def labelled(self, envs: EnvBatch, keys: Sequence[Key], blueprint: ClassifierBlueprint) -> Iterator[Labelled]:
        episodes = Episodes(envs, keys)
        while observations := episodes.observations:
            yield observations, episodes.step(np.zeros((len(observations), self.agents, len(blueprint.labels)))).targets

    def episodes_per_update(self, stage: str) -> int:
        return math.ceil(self.recipe.stage(stage).batch_size / self._setting("episode_length"))

    def gives_a_model(self, stage: str) -> bool:
        return stage == "td"

    def fit_to_validation(self, records: Sequence[Diagnosis], blueprint: ClassifierBlueprint) -> dict[str, Any]:
        # Trained by TD alone, the probability head is still random, and the Q head is all there is.
        head, targets = "logits" if self.recipe.td.supervised_weight else "q_gaps", stacked(records, "targets")
        fitted: dict[str, Any] = {
            "head": head,
            **Calibration.fit(stacked(records, head), targets).model_dump(),
            "warnings": [],
        }
        if (unfitted := targets.max(0) <= 0).any():
            never = unfitted & ((self.prevalence(blueprint) == 0) | (targets.max(0) < 0))
            fitted["thresholds"] = np.where(never, NEVER, fitted["thresholds"]).tolist()
            outcomes = {"called only above every validation study's score": unfitted & ~never, "never called": never}
            fitted["warnings"] = [
                f"No validation study has these labels, so no threshold could be fitted, and they are {outcome}: "
                f"{', '.join(compress(blueprint.labels, labels))}."
                for outcome, labels in outcomes.items()
                if labels.any()
            ]
        return fitted

    def prevalence(self, blueprint: ClassifierBlueprint, split: str = "train") -> np.ndarray:
        if self.dataset is None:
            with EnvBatch(self.env_maker(split, blueprint)) as envs:
                keys = self.assessment_batches(envs, split)
                targets = np.concatenate([own for each in keys for _, own in self.labelled(envs, each, blueprint)])
        else:
            of = self._targets(self.dataset, blueprint)
            targets = np.stack([of(study) for study in self.studies(split)])
        return (targets > 0).sum(0) / np.maximum((targets >= 0).sum(0), 1)

    def warnings(self, blueprint: ClassifierBlueprint) -> Iterator[str]:
        yield from super().warnings(blueprint)
        if (
            self.dataset
            and self.env_id == self.DEFAULT_ENV
            and (unread := self._targets(self.dataset, blueprint).unread)
        ):
            yield f"{unread_message(len(unread), len(self.dataset.studies))}. Their labels are unknown."

    def _targets(self, dataset: Dataset, blueprint: ClassifierBlueprint) -> LabelTargets:
        return LabelTargets(dataset, blueprint.labels, self._setting("uncertain"), self._setting("labeller"))

    def summarise(self, records: Sequence[Diagnosis]) -> Metrics:
        targets = stacked(records, "targets")
        return {
            "mean_auc": mean_of_defined(auc_per_label(stacked(records, "logits"), targets)),
            "q_mean_auc": mean_of_defined(auc_per_label(stacked(records, "q_gaps"), targets)),
            "reward": float(stacked(records, "reward").mean()),
        }

    def _need(self, dataset: Dataset) -> Need:
        return ClassificationEnv.needs(dataset)

    def _env_arguments(self, blueprint: ClassifierBlueprint | None) -> dict[str, Any]:
        length = self.recipe.episode_length
        return {
            "agents": self.agents,
            "uncertain": self.recipe.uncertain,
            "labeller": self.recipe.labeller,
            "episode_length": min(length, find_spec(self.env_id).max_episode_steps or length),
        }

    def _fixed_arguments(self, blueprint: ClassifierBlueprint | None) -> dict[str, Any]:
        return {"label_names": blueprint.labels} if blueprint else {}

    def _setting(self, name: str) -> Any:
        return self.pinned.get(name, self._env_arguments(None)[name])

    def _assess(
        self, network: Classifier, envs: EnvBatch, keys: Sequence[Key], compute: Compute, stage: str
    ) -> list[Diagnosis]:
        episodes = Episodes(envs, keys)
        records: list[list[Diagnosis]] = [[] for _ in keys]
        while episodes.rows:
            views = observe(envs, episodes.observations, compute)
            with compute.autocast():
                verdicts = network(views, priors_only=stage == "priors")
            logits, gaps = verdicts.logits.cpu().numpy(), verdicts.q_gaps.cpu().numpy()
            if not np.isfinite([logits, gaps]).all():
                raise TrainingError("The classifier's scores are not finite.")
            turn = episodes.step(gaps > 0)
            for place, (row, info) in enumerate(zip(turn.rows, turn.infos, strict=True)):
                study = str(info.get("study", f"{keys[row].seed}-{len(records[row])}"))
                scores = (logits[place, MAIN], gaps[place, MAIN], turn.targets[place], turn.outcomes[place].reward)
                records[row].append(Diagnosis(study, info.get("patient", study), *scores))
        # An episode that ended early, as under a time limit, must not take its remaining studies out of the scores.
        rest = [rest for key, seen in zip(keys, records, strict=True) if (rest := _unvisited(key, len(seen)))]
        return [*chain(*records), *(self._assess(network, envs, rest, compute, stage) if rest else ())]


def _unvisited(key: Key, visited: int) -> Key | None:
    options = key.options or {}
    studies = options.get("studies", [])[visited:]
    return Key(key.seed + 1, options | {"studies": studies}) if len(studies) else None
