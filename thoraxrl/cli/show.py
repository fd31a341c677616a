"""Each command's result, for a person to read."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

Result = Mapping[str, Any]

CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
PROBLEMS_SHOWN = 50


def line(text: str = "") -> None:
    """Users' text must not be able to steer the terminal."""
    print(CONTROL_CHARACTERS.sub("?", text))


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    for name, *values in cells:
        line("  ".join([name.ljust(first), *map(str.rjust, values, widths)]).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) >= 1e-3 or not value else f"{value:.2e}"
    return "undefined" if value is None else value if isinstance(value, str) else json.dumps(value)


def metrics(result: Result) -> None:
    table(("metric", "score"), result.items())


def inspection(result: Result) -> None:
    line(", ".join(f"{name}: {result[name]}" for name in ("layout", "studies", "patients", "images", "reports")))
    line()
    table(("split", "studies"), result["splits"].items())
    if result["labels"]:
        line()
        table(("label", "positives"), result["labels"].items())
    problems = result["problems"]
    line(f"\nProblems: {len(problems) or 'none'}")
    for problem in problems[:PROBLEMS_SHOWN]:
        line(f"  {problem}")
    if len(problems) > PROBLEMS_SHOWN:
        line("  --json lists the rest.")


def preparation(result: Result) -> None:
    line(f"Cached {result['images']} images at {result['size']} px ({result['bytes'] / 1e6:.0f} MB).")


def training(result: Result) -> None:
    line(f"Best on validation: epoch {result['epoch']} of {result['stage']}, saved in {result['run']}/model")
    metrics(result["validation"])


def search(result: Result) -> None:
    keys = list(result["best"])
    table(
        ("rank", *keys, result["metric"], "spread", "seeds", "status"),
        (
            [
                rank,
                *(row["point"][key] for key in keys),
                row["mean"],
                row["spread"] or "",
                len(row["scores"]),
                row["status"],
            ]
            for rank, row in enumerate(result["points"], start=1)
        ),
    )
    for error in dict.fromkeys(result["errors"]):
        line(f"\nA trial failed: {error}")
    line(f"\nbest.yaml, results.csv and results.png are in {result['out']}")


def evaluation(result: Result) -> None:
    protocol = f", {result['protocol']} protocol" if "protocol" in result else ""
    line(f"{result['studies']} studies of the {result['split']} split{protocol}\n")
    metrics(result["metrics"])
    if labels := result.get("labels"):
        line()
        table(("label", *next(iter(labels.values()))), ([name, *row.values()] for name, row in labels.items()))


def predictions(results: Sequence[Result]) -> None:
    for result in results:
        line(", ".join(result["images"]))
        if "report" in result:
            line(f"  {result['report']}")
            continue
        for label, probability in sorted(result["probabilities"].items(), key=lambda item: -item[1]):
            line(f"  {probability:.3f}  {label}{'  (present)' if label in result['findings'] else ''}")


def demo(result: Result) -> None:
    for task, title in (("report", "Report writer"), ("classify", "Classifier")):
        line(f"\n== {title} ==")
        evaluation(result[task])
    for example in result["examples"]:
        line(f"\nDrawn:      {', '.join(example['drawn']) or 'no finding'}")
        line(f"Classifier: {', '.join(example['findings']) or 'no finding'}")
        line(f"Writer:     {example['report']}")
    line(f"\n{result['notice']}\nThe data and both runs are in {result['out']}")


def check(result: Result) -> None:
    line(f"The {result['kind']} '{result['name']}' passed every check.")
