"""Classification: its environment, its network and its validation."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from thoraxrl import plugins
from thoraxrl.agents.classifier import MAIN, Classifier
from thoraxrl.agents.compute import Compute
from thoraxrl.agents.priors import PriorAgent
from thoraxrl.agents.settings import ClassifierBlueprint
from thoraxrl.envs import CLASSIFY_ENV_ID
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.contract import check_classification_env
from thoraxrl.envs.making import find_spec
from thoraxrl.metrics.calibration import Calibration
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
        return math.ceil(self.recipe.stage(stage).batch_size / self.recipe.episode_length)

    def gives_a_model(self, stage: str) -> bool:
        return stage == "td"

    def fit_to_validation(self, records: Sequence[Diagnosis]) -> dict[str, Any]:
        # Trained by TD alone, the probability head is still random, and the Q head is all there is.
        head = "logits" if self.recipe.td.supervised_weight else "q_gaps"
        calibration = Calibration.fit(stacked(records, head), stacked(records, "targets"))
        return {"head": head, **calibration.model_dump()}

    def summarise(self, records: Sequence[Diagnosis]) -> Metrics:
        targets = stacked(records, "targets")
        return {
            "mean_auc": mean_of_defined(auc_per_label(stacked(records, "logits"), targets)),
            "q_mean_auc": mean_of_defined(auc_per_label(stacked(records, "q_gaps"), targets)),
            "reward": float(stacked(records, "reward").mean()),
        }

    def _env_arguments(self, split: str, blueprint: ClassifierBlueprint | None) -> dict[str, Any]:
        arguments = {
            "agents": self.agents,
            "uncertain": self.recipe.uncertain,
            "labeller": self.recipe.labeller,
            "episode_length": self.recipe.episode_length,
        }
        return arguments | {"label_names": blueprint.labels} if blueprint else arguments

    def _assess(
        self, network: Classifier, envs: EnvBatch, keys: Sequence[Key], compute: Compute, stage: str
    ) -> list[Diagnosis]:
        episodes = Episodes(envs, keys)
        records: list[list[Diagnosis]] = [[] for _ in keys]
        while episodes.rows:
            verdicts = network(observe(envs, episodes.observations, compute), priors_only=stage == "priors")
            logits, gaps = verdicts.logits.cpu().numpy(), verdicts.q_gaps.cpu().numpy()
            turn = episodes.step(gaps > 0)
            for place, (row, info) in enumerate(zip(turn.rows, turn.infos, strict=True)):
                study = str(info.get("study", f"{keys[row].seed}-{len(records[row])}"))
                scores = (logits[place, MAIN], gaps[place, MAIN], turn.targets[place], turn.outcomes[place].reward)
                records[row].append(Diagnosis(study, info.get("patient", study), *scores))
        return [record for episode in records for record in episode]
