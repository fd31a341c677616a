"""Scoring a classifier."""

from collections import defaultdict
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
from thoraxrl.metrics.bootstrap import interval, resample, shuffles, value
from thoraxrl.metrics.label_scores import LabelScores, Predictions
from thoraxrl.tasks.classify.task import predictions_of, stacked


class LabelEvaluation:
    PAPER_PROTOCOL = None

    def __init__(self, scored: SplitPredictions) -> None:
        self._scored, model, records = scored, scored.model, scored.records
        self._names, self._targets = model.network.spec.labels, stacked(records, "targets")
        self._answers = predictions_of(records, model.fitted)

    @cached_property
    def system(self) -> LabelScores:
        return LabelScores(self._names, self._answers, self._targets)

    @property
    def truth(self) -> Any:
        return self._names, self._targets.tolist()

    def summary(self, with_meteor_1_5: bool) -> dict[str, Any]:
        patients, (source, split) = self._scored.patients, self._scored.control_source
        prevalence = np.broadcast_to(source.prevalence(self._scored.model.network.spec, split), self._targets.shape)
        # Calling everything present is the constant with the best F1.
        constant = Predictions(prevalence, np.ones(prevalence.shape, bool), prevalence)
        systems = {
            "model": self.system,
            "constant": LabelScores(self._names, constant, self._targets),
            "shuffled": LabelScores(self._names, self._answers, self._targets, shuffles(patients)),
        }
        result = summarise(resample(patients, systems), ["mean_auc"], "auc")
        # On other data, only the labels that both have can be scored.
        unshared = list(compress(self._names, self._targets.max(0) < 0))
        result["labels"] = {name: row for name, row in result["labels"].items() if name not in unshared}
        return {
            **result,
            "labels_not_in_data": unshared,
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
            answers = Predictions(*(part[rows] for part in vars(self._answers).values()))
            system = LabelScores(self._names, answers, self._targets[rows])
            estimates = resample([self._scored.records[row].patient for row in rows], {name: system})[name]
            subgroups[kind][name] = {
                "studies": len(rows),
                "mean_auc": value(estimates["mean_auc"]),
                "mean_auc_interval": interval(estimates["mean_auc"]),
                "mean_f1": value(estimates["mean_f1"]),
                "labels": {label: value(estimates[f"{label}/auc"]) for label in self._names},
            }
        return dict(subgroups)
