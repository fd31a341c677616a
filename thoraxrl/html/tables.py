"""Results as tables of text, for the terminal and for the run page alike."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

Result = Mapping[str, Any]

# Tables that compare models leave these out, to stay short.
MINOR = re.compile(r"bleu_[123]|rouge_._f|meteor_1_5|distinct_reports|mean_(average_precision|brier|calibration_error)")
NO_RL_GAIN = (
    "What RL added cannot be told: the model that was kept is not from an RL stage, or the run has no before_rl model."
)
SHORT_NAMES = {"average_precision": "AP", "calibration_error": "ECE", "auc_interval": "95%", "f1_interval": "95%"}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def make_table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Table:
    return Table(title, list(header), [[cell(value) for value in row] for row in rows])


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) >= 1e-3 or not value else f"{value:.1e}"
    return "undefined" if value is None else value if isinstance(value, str) else json.dumps(value)


def _span(interval: Sequence[float] | None, sign: str = "") -> str:
    return f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}" if interval else ""


def _difference(paired: Result | None) -> str:
    return f"{paired['value']:+.3f} ({_span(paired['interval'], '+')})" if paired and paired["interval"] else ""


def _compared(metrics: Iterable[str]) -> list[str]:
    return [name for name in metrics if not MINOR.fullmatch(name)]


def _scored(result: Result) -> str:
    if "split" not in result:
        return f"{result['studies']} studies of {result['patients']} patients"
    changes = "".join(f" --set {key}={json.dumps(value)}" for key, value in result.get("set", {}).items())
    data = f" of {result['data']}" if result["data"] else ""
    protocol = f", {result['protocol']} protocol" if "protocol" in result else ""
    return f"{result['studies']} studies of the {result['split']} split{data}{protocol}{changes and f', with{changes}'}"


def evaluation_tables(result: Result) -> Iterator[Table]:
    controls, differences = result["controls"], result["differences"]
    yield make_table(
        _scored(result),
        ("metric", "model", "95% interval", *controls, *(f"model - {name}" for name in controls)),
        (
            [name, score, _span(result["intervals"].get(name)), *(each.get(name, "") for each in controls.values())]
            + [_difference(each.get(name)) for each in differences.values()]
            for name, score in result["metrics"].items()
        ),
    )
    if result.get("rl_gain"):
        yield rl_gain_table(result["rl_gain"], result["split"])
    labels = result["labels"]
    yield make_table(
        "Findings, as the labeller reads them in both reports" if "constant_report" in result else "Labels",
        ("label", *(SHORT_NAMES.get(key, key) for key in next(iter(labels.values())))),
        (
            [name, *(_span(v) if key.endswith("interval") else v for key, v in row.items())]
            for name, row in labels.items()
        ),
    )
    if decisions := result.get("decisions"):
        yield make_table("Decisions", ("decision", "share of studies"), decisions.items())
    if subgroups := result.get("subgroups"):
        yield make_table(
            "Subgroups",
            ("group", "studies", "mean_auc", "95%", "mean_f1"),
            (
                [f"{kind} {name}", row["studies"], row["mean_auc"], _span(row["mean_auc_interval"]), row["mean_f1"]]
                for kind, groups in subgroups.items()
                for name, row in groups.items()
            ),
        )
    if pointing := result.get("pointing"):
        header = ("label", "boxes", "hottest point in the box", "centre in the box", "one fixed point in the box")
        yield make_table("Heat maps against boxes", header, ([name, *row.values()] for name, row in pointing.items()))


def rl_gain_table(gains: Result, split: str) -> Table:
    return make_table(
        f"What RL added, on the {split} split",
        ("metric", "before the RL stage", "after it", "gain (95% interval)"),
        ([name, gains[name]["before"], gains[name]["after"], _difference(gains[name])] for name in _compared(gains)),
    )


def comparison_table(result: Result) -> Table:
    def rows(number: int, row: Result) -> Iterator[list[Any]]:
        for name in _compared(row["metrics"]):
            scores = row["metrics"][name], row["spread"][name] or "", _span(row["intervals"][name])
            yield [name, number, len(row["runs"]), *scores, _difference((row["differences"] or {}).get(name))]

    names = "".join(f"\n{number}: {', '.join(row['runs'])}" for number, row in enumerate(result["rows"], 1))
    every = [each for number, row in enumerate(result["rows"], 1) for each in rows(number, row)]
    order = [row[0] for row in every]
    return make_table(
        _scored(result) + names,
        ("metric", "runs", "seeds", "mean", "spread", "95% interval", "against 1"),
        sorted(every, key=lambda row: order.index(row[0])),
    )


def search_tables(result: Result) -> Iterator[Table]:
    keys, points = list(result["best"]), result["points"]
    named = [["null" if row["point"][key] is None else row["point"][key] for key in keys] for row in points]
    yield make_table(
        f"Ranked on validation {result['metric']}",
        ("rank", *keys, result["metric"], "spread", "seeds", "status"),
        (
            [rank, *names, row["mean"], row["spread"] or "", len(row["scores"]), row["status"]]
            for rank, (names, row) in enumerate(zip(named, points, strict=True), start=1)
        ),
    )
    if figures := list(dict.fromkeys(name for row in points for name in row["figures"])):
        yield make_table(
            "Measured on the test split",
            ("figure", *keys, "mean", "spread", "the paper"),
            (
                [name, *names, each["mean"], each["spread"] or "", each["paper"] or ""]
                for name in figures
                for names, row in zip(named, points, strict=True)
                if (each := row["figures"].get(name))
            ),
        )


def few_shot_table(result: Result) -> Table:
    return make_table(
        f"{result['ways']}-way: "
        + ", ".join(f"{name} ({count} patients)" for name, count in result["patients"].items()),
        ("distance", "shots", "episodes", "accuracy", "95% interval"),
        ([r["distance"], r["shots"], r["episodes"], r["accuracy"], _span(r["interval"])] for r in result["rows"]),
    )


def cost_table(rows: Sequence[Result]) -> Table:
    units = {
        "parameters": 1e6,
        "multiply_adds": 1e9,
        "seconds_per_image": 1e-3,
        "peak_bytes": 1e6,
        "training_peak_bytes": 1e6,
    }
    return make_table(
        f"For one image; memory is for a batch of 8 ({rows[0]['compute']})",
        ("backbone", "size", "weights (M)", "multiply-adds (G)", "time (ms)", "peak (MB)", "in training (MB)"),
        ([row["backbone"], row["size"], *(f"{row[key] / unit:.2f}" for key, unit in units.items())] for row in rows),
    )
