"""Scoring a classifier."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from thoraxrl.agents.heat_maps import label_maps
from thoraxrl.data.tables import write_table
from thoraxrl.evaluation.cases import Case, pick_cases
from thoraxrl.evaluation.pointing import pointing_game
from thoraxrl.evaluation.split import SplitPredictions
from thoraxrl.evaluation.summary import summarise
from thoraxrl.html.plots import calibration_plot, roc_plot
from thoraxrl.metrics.bootstrap import System, interval, resample, shuffles, value
from thoraxrl.metrics.label_scores import LabelScores, Predictions
from thoraxrl.tasks.classify.task import predictions_of, share_taken, stacked


class LabelEvaluation:
    PAPER_PROTOCOL = None

    def __init__(self, scored: SplitPredictions) -> None:
        self._scored, model, records = scored, scored.model, scored.records
        self._names, self._targets = model.network.spec.labels, stacked(records, "targets")
        self._answers = predictions_of(records, model.fitted)

    @cached_property
    def system(self) -> System:
        return self._scores([self._answers])

    def _scores(self, several: Sequence[Predictions]) -> System:
        """Plug-in metrics get the first."""
        scored, scores = self._scored, LabelScores(self._names, several, self._targets)
        return scored.task.with_own_metrics(scores, scored.records, several[0], scored.model.network.spec)

    @property
    def truth(self) -> Any:
        return self._names, self._targets.tolist()

    def summary(self, with_meteor_1_5: bool) -> dict[str, Any]:
        patients, (source, split) = self._scored.patients, self._scored.control_source
        spec = self._scored.model.network.spec
        if spec.extras:
            shuffled = [predictions_of(self._scored.with_other_images, self._scored.model.fitted)]
        else:
            shuffled = list(map(self._answers.take, shuffles(patients)))
        constant = Predictions.constant(source.prevalence(spec, split), len(patients))
        systems = {"model": self.system, "constant": self._scores([constant]), "shuffled": self._scores(shuffled)}
        result = summarise(resample(patients, systems), ["mean_auc"], "auc")
        # On other data, only the labels that both have can be scored.
        unshared = list(compress(self._names, self._targets.max(0) < 0))
        result["labels"] = {name: row for name, row in result["labels"].items() if name not in unshared}
        return {
            **result,
            "labels_not_in_data": [name for name in unshared if name not in spec.decisions],
            "decisions": share_taken(self._scored.records, spec),
            "subgroups": self._subgroups(),
            "pointing": pointing_game(self._scored),
        }

    def write_tables(self, output: Path) -> None:
        studies = zip(self._scored.records, self._answers.probabilities.round(6), self._targets, strict=True)
        header = ("id", *self._names, *(f"{name} (true)" for name in self._names))
        write_table(output / "predictions.csv", header, ([record.study, *p, *t] for record, p, t in studies))

    def page_parts(self) -> dict[str, Any]:
        probabilities, targets = self._answers.probabilities, self._targets
        return {
            "plots": [plot(self._names, probabilities, targets) for plot in (roc_plot, calibration_plot)],
            "cases": pick_cases(self._scored, -self._errors.sum(1), self._case),
        }

    @cached_property
    def _errors(self) -> np.ndarray:
        return (self._answers.probabilities - self._targets) ** 2 * (self._targets >= 0)

    def _case(self, number: int, pixels: Any) -> Case:
        model, probabilities, present = (
            self._scored.model,
            self._answers.probabilities[number],
            self._targets[number] > 0,
        )
        called = [f"{name} ({p:.2f})" for name, p in zip(self._names, probabilities, strict=True)]
        shown = int(np.argmax(probabilities + present))  # The likeliest true finding, or else the likeliest.
        return Case(
            self._scored.records[number].study,
            f"squared error {self._errors[number].sum():.2f}",
            ", ".join(compress(self._names, present)) or "No finding",
            ", ".join(compress(called, self._answers.calls[number])) or "No finding",
            label_maps(model.network, pixels, [shown], model.head)[0],
            called[shown],
        )

    def _subgroups(self) -> dict[str, Any]:
        members: dict[tuple[str, str], list[int]] = defaultdict(list)
        for number, record in enumerate(self._scored.records):
            for group in self._scored.studies[record.study].groups() if record.study in self._scored.studies else ():
                members[group].append(number)
        subgroups: dict[str, Any] = defaultdict(dict)
        for (kind, name), rows in sorted(members.items()):
            system = LabelScores(self._names, [self._answers.take(rows)], self._targets[rows])
            estimates = resample([self._scored.records[row].patient for row in rows], {name: system})[name]
            subgroups[kind][name] = {
                "studies": len(rows),
                "mean_auc": value(estimates["mean_auc"]),
                "mean_auc_interval": interval(estimates["mean_auc"]),
                "mean_f1": value(estimates["mean_f1"]),
                "labels": {label: value(estimates[f"{label}/auc"]) for label in self._names},
            }
        return dict(subgroups)
