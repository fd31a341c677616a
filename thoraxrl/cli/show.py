"""Each command's result, for a person to read."""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

from thoraxrl.html.tables import (
    NO_RL_GAIN,
    Table,
    comparison_table,
    cost_table,
    evaluation_tables,
    few_shot_table,
    make_table,
    search_tables,
)
from thoraxrl.registry import TASKS

Result = Mapping[str, Any]

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
PROBLEMS_SHOWN = 50


def line(text: str = "", file: TextIO | None = None) -> None:
    """Users' text must not be able to steer the terminal."""
    print(CONTROL_CHARACTERS.sub("?", text), file=file)


def show_table(table: Table) -> None:
    cells = [table.header, *table.rows]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    if table.title:
        line(f"\n{table.title}")
    for name, *values in cells:
        line("  ".join([name.ljust(first), *map(str.rjust, values, widths, strict=True)]).rstrip())


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    show_table(make_table("", header, rows))


def metrics(result: Result) -> None:
    table(("metric", "score"), result.items())


def inspection(result: Result) -> None:
    line(
        ", ".join(f"{name}: {result[name]}" for name in ("layout", "studies", "patients", "images", "reports", "boxes"))
    )
    line()
    table(("split", "studies"), result["splits"].items())
    if result["labels"]:
        line()
        table(("label", "positives"), result["labels"].items())
    for note in (*(f"Left out: {count} {what}." for what, count in result["skipped"].items()), *result["notes"]):
        line(note)
    problems = result["problems"]
    line(f"\nProblems: {len(problems) or 'none'}")
    for problem in problems[:PROBLEMS_SHOWN]:
        line(f"  {problem}")
    if len(problems) > PROBLEMS_SHOWN:
        line("  --json lists the rest.")


def preparation(result: Result) -> None:
    line(f"Cached {result['images']} images at {result['size']} px ({result['bytes'] / 1e6:.0f} MB).")
    if "features" in result:
        line(f"Cached the features of the {' and '.join(result['features'])} images.")


def cache(result: Result) -> None:
    for entry in (entries := result["entries"]):
        used = "removed" if entry["removed"] else entry["last_used"][:10]
        line(f"{entry['bytes'] / 1e6:8.0f} MB  {used:10}  {entry['kind']:8}  {entry['about'] or entry['name']}")
    kept, freed = (sum(each["bytes"] for each in entries if each["removed"] == side) / 1e9 for side in (False, True))
    line(f"{result['folder']} holds {kept:.1f} GB." + (f" {freed:.1f} GB were freed." if freed else ""))


def training(result: Result) -> None:
    line(f"Best on validation: epoch {result['epoch']} of {result['stage']}, saved in {result['run']}/model")
    metrics(result["validation"])


def search(result: Result) -> None:
    for each in search_tables(result):
        show_table(each)
    for error in dict.fromkeys(result["errors"]):
        line(f"\nA trial failed: {error}")
    line(f"\nbest.yaml, results.csv, results.png and report.html are in {result['out']}")


def scores(result: Result) -> None:
    for each in evaluation_tables(result):
        show_table(each)
    if unshared := result.get("labels_not_in_data"):
        line(f"\nNot scored, because the data lacks them: {', '.join(unshared)}")
    if not result.get("rl_gain", True):
        line(f"\n{NO_RL_GAIN}")
    if "constant_report" in result:
        line(f"\nThe constant report: {result['constant_report']}")
    line(f"\n{result['verdict']}")
    if result.get("folder"):
        line(f"The predictions, the scores and report.html are in {result['folder']}")


def comparison(result: Result) -> None:
    show_table(comparison_table(result))


def few_shot(result: Result) -> None:
    show_table(few_shot_table(result))


def cost(rows: Sequence[Result]) -> None:
    show_table(cost_table(rows))


def export(result: Result) -> None:
    line(f"Wrote {result['file']}. onnxruntime's probabilities are within {result['largest_difference']:.0e} of ours.")


def download(result: Result) -> None:
    line(f"The data set is in {result['out']}")


def predictions(results: Sequence[Result]) -> None:
    for result in results:
        line(result.get("id") or ", ".join(result["images"]))
        if "problem" in result:
            line(f"  Not answered: {result['problem']}")
        if "report" in result:
            line(f"  {result['report']}")
        for label, probability in sorted(result.get("probabilities", {}).items(), key=lambda item: -item[1]):
            line(f"  {probability:.3f}  {label}{'  (present)' if label in result['findings'] else ''}")
        for picture in result.get("heat_maps", ()):
            line(f"  {picture['file']}")
    print("For research, not for diagnosis.", file=sys.stderr)


def predictions_as_csv(results: Sequence[Result]) -> None:
    from thoraxrl.data.tables import print_table

    def cells(result: Result) -> dict[tuple[str, str], Any]:
        """By kind and name, since a label may have any name."""
        own = {"id": result.get("id") or result["images"][0], "images": "|".join(result["images"])}
        own |= {"findings": "|".join(result["findings"])} if "findings" in result else {}
        own |= {key: result[key] for key in ("report", "problem") if key in result}
        probabilities = {("label", label): p for label, p in result.get("probabilities", {}).items()}
        return {("", key): value for key, value in own.items()} | probabilities

    rows = list(map(cells, results))
    columns = sorted({column: None for row in rows for column in row}, key=("", "problem").__eq__)
    print_table(sys.stdout, [name for _, name in columns], ([row.get(each, "") for each in columns] for row in rows))


def labels(results: Sequence[Result]) -> None:
    for result in results:
        named = [name + " (uncertain)" * (value < 0) for name, value in result.get("labels", {}).items() if value]
        line(f"{result['id']}: {result.get('problem') or ', '.join(named)}")


def labels_as_csv(results: Sequence[Result]) -> None:
    """A report with no labels gets N/A, since a blank cell would be read back as absent."""
    from thoraxrl.data.studies import OBSERVATIONS
    from thoraxrl.data.tables import print_table

    rows = ([result["id"], *(result.get("labels", {}).get(name, "N/A") for name in OBSERVATIONS)] for result in results)
    print_table(sys.stdout, ["id", *OBSERVATIONS], rows)


def demo(result: Result) -> None:
    for task, definition in TASKS.items():
        line(f"\n== {definition.title} ==")
        show_table(next(evaluation_tables(result[task])))
        line(result[task]["verdict"])
    for example in result["examples"]:
        line(f"\nDrawn:      {', '.join(example['drawn']) or 'no finding'}")
        line(f"Classifier: {', '.join(example['findings']) or 'no finding'}")
        line(f"Writer:     {example['report']}")
    line(f"\n{result['notice']}\nThe data and both runs, each with a report.html, are in {result['out']}")


def check(result: Result) -> None:
    line(f"The {result['kind']} '{result['name']}' passed every check.")
