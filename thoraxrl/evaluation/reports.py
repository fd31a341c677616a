"""Scoring a report writer."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from thoraxrl.agents.heat_maps import finding_maps
from thoraxrl.data.references import make_reference, some_of, training_vocabulary
from thoraxrl.data.settings import TextSettings
from thoraxrl.data.tables import write_table
from thoraxrl.data.text import readable, tokenise
from thoraxrl.envs.batch import EnvBatch
from thoraxrl.errors import UserError
from thoraxrl.evaluation.cases import Case, pick_cases
from thoraxrl.evaluation.split import SplitPredictions
from thoraxrl.evaluation.summary import DECIDING_FOR_REPORTS, summarise
from thoraxrl.metrics.bootstrap import System, resample, shuffles
from thoraxrl.metrics.constant import best_constant_report
from thoraxrl.metrics.findings.labeller import make_labeller, unread_message
from thoraxrl.metrics.java_meteor import meteor_1_5
from thoraxrl.metrics.reports import Reports, ReportScores, score_with_findings
from thoraxrl.tasks.report.task import reference_of


class ReportEvaluation:
    PAPER_PROTOCOL = "published"
    """The protocol under which its scores compare with those in papers."""

    def __init__(self, scored: SplitPredictions) -> None:
        self._scored, recipe, records = scored, scored.task.recipe, scored.records
        self._labeller, self._originals = make_labeller(recipe.labeller), [record.original for record in records]
        if unread := int((~self._labeller.reads(self._originals)).sum()):
            scored.warnings.append(f"{unread_message(unread, len(records))}. The finding scores leave them out.")
        self._spec = scored.model.network.spec
        self._text, self._vocabulary = self._spec.text, self._spec.make_vocabulary()
        own_words = () if self._spec.pretrained else self._vocabulary.words
        self.references = [record.reference for record in records]
        if scored.protocol in (None, self._text.protocol):
            if scored.task.dataset and self._text.protocol == "published":
                self._vocabulary = training_vocabulary(scored.task.dataset, self._text, own_words)
        else:
            # Under another protocol than its own, the model's readable report is cleaned like any other.
            self._text = TextSettings.parse({"protocol": scored.protocol})
            if scored.protocol == "published":
                source, split = scored.control_source
                if source.dataset is None or split != "train":
                    raise UserError("The published protocol counts the words of a training split, and there is none.")
                self._vocabulary = training_vocabulary(source.dataset, self._text)
            self.references = self._as_references(self._originals)
        self.reports = self._reports_of(records)

    @cached_property
    def system(self) -> System:
        return self._with_own_metrics(self._own_scores, [record.words for record in self._scored.records])

    @cached_property
    def _own_scores(self) -> ReportScores:
        return self._scores(self.reports)

    @property
    def truth(self) -> Any:
        return self.references

    def summary(self, with_meteor_1_5: bool) -> dict[str, Any]:
        patients, constant = self._scored.patients, self._constant_report()
        if self._spec.extras:
            shuffled = [self._reports_of(others := self._scored.with_other_images)]
        else:  # The writer sees nothing but one study's images, so shuffling its reports is shuffling those.
            shuffled = [[self.reports[other] for other in permutation] for permutation in shuffles(patients)]
            others = [self._scored.records[other] for other in shuffles(patients)[0]]
        written = {"model": self.reports, "constant": [constant] * len(patients), "shuffled": shuffled[0]}
        systems = {
            "model": self.system,
            "constant": self._with_own_metrics(self._scores(written["constant"]), written["constant"]),
            "shuffled": self._with_own_metrics(
                ReportScores.mean(list(map(self._scores, shuffled))), [record.words for record in others]
            ),
        }
        result = summarise(resample(patients, systems), DECIDING_FOR_REPORTS, "f1")
        java_scores = meteor_1_5(list(written.values()), self.references) if with_meteor_1_5 else None
        for place, (name, metrics) in enumerate({"model": result["metrics"], **result["controls"]}.items()):
            if java_scores:
                metrics["meteor_1_5"] = java_scores[place]
            metrics["distinct_reports"] = len(set(map(tuple, written[name])))
        return {"protocol": self._text.protocol, **result, "constant_report": readable(constant)}

    def write_tables(self, output: Path) -> None:
        ids, each = [record.study for record in self._scored.records], self._own_scores.each
        for name, texts in (("predictions", self.reports), ("references", self.references)):
            write_table(output / f"{name}.csv", ("id", "report"), zip(ids, map(" ".join, texts), strict=True))
        write_table(output / "studies.csv", ("id", *each), zip(ids, *each.values(), strict=True))

    def page_parts(self) -> dict[str, Any]:
        return {"cases": pick_cases(self._scored, self._own_scores.each["rouge_l"], self._case)}

    def _case(self, number: int, pixels: Any) -> Case:
        record, writer = self._scored.records[number], self._scored.model.network
        case = Case(
            record.study,
            f"ROUGE-L {self._own_scores.each['rouge_l'][number]:.2f}",
            record.original,
            readable(record.words),
        )
        case.heat_of, case.heat = next(iter(finding_maps(writer, pixels, record.words, self._labeller)), ("", None))
        return case

    def _scores(self, reports: Reports) -> ReportScores:
        return score_with_findings(reports, self.references, self._originals, self._labeller)

    def _with_own_metrics(self, system: System, reports: Reports) -> System:
        return self._scored.task.with_own_metrics(system, self._scored.records, reports)

    def _reports_of(self, records: Sequence[Any]) -> list[list[str]]:
        if (protocol := self._text.protocol) == self._spec.text.protocol:
            return [record.words for record in records]
        return [tokenise(readable(record.words), protocol) if record.words else [] for record in records]

    def _as_references(self, originals: Sequence[str]) -> list[list[str]]:
        return [make_reference(report, self._text, self._vocabulary).words for report in originals]

    def _constant_report(self) -> list[str]:
        """Chosen on the validation split, unless that is being scored or does not exist."""
        training = self._references_of(self._scored.control_source[1])
        validation = self._references_of("validation") if self._scored.split != "validation" else []
        return best_constant_report(training, validation or training)

    def _references_of(self, split: str) -> list[list[str]]:
        if (task := self._scored.control_source[0]).dataset is not None:
            return self._as_references([study.report for study in some_of(task.studies(split)) if study.report])
        with EnvBatch(task.env_maker(split, self._spec)) as envs:
            infos = [info for keys in task.evaluation_batches(envs, split) for info in envs.reset(keys)[1]]
        return [reference_of(info, self._vocabulary) for info in infos]
