"""The end of a search: a ranked table, a plot and best.yaml."""

import json
from collections import defaultdict
from collections.abc import Iterable
from statistics import mean, stdev
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from thoraxrl.data.tables import write_table
from thoraxrl.errors import TrainingError
from thoraxrl.files import atomically, write_text
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.search.plan import Plan
from thoraxrl.search.space import Dimension, point_name
from thoraxrl.storage.model import has_model, read_trained_on
from thoraxrl.storage.search_folder import TrialFolder, TrialRecord
from thoraxrl.storage.yaml_files import to_yaml

Row = dict[str, Any]
PANELS_ACROSS = 3
OF_THIS_CLUSTER = {"address", "learners", "gpus_per_learner", "cpus_per_learner"}


def write_results(plan: Plan, full: Recipe, errors: list[str], warnings: list[str]) -> dict[str, Any]:
    """`full` is the recipe that best.yaml gives the winning values."""
    groups = defaultdict(list)
    for folder, record in plan.folder.trials():
        groups[point_name(record.point)].append((folder, record))
    rows = sorted((_row(plan, trials) for trials in groups.values()), key=_rank)
    causes = [row["cause"] for row in rows if row["cause"]] + errors
    if not rows or rows[0]["mean"] is None or rows[0]["status"] == "failed":
        raise TrainingError(f"No point gave a model with every seed. {causes[0] if causes else ''}")
    _write_table(plan, rows)
    _plot(plan, [row for row in rows if row["mean"] is not None])
    folder, record = min(groups[point_name(rows[0]["point"])], key=lambda trial: trial[1].seed)
    best = plan.stored(plan.recipes(record.point, record.seed, folder.path.name, full)[-1])
    write_text(plan.folder.best, to_yaml(best.model_dump(mode="json", exclude={"hardware": OF_THIS_CLUSTER})))
    result = {"out": str(plan.folder), "metric": plan.search.ranked_by, "best": rows[0]["point"]}
    warnings = list(
        dict.fromkeys([*warnings, *(each for folder, _ in plan.folder.trials() for each in _warnings(folder))])
    )
    return {**result, "points": rows, "errors": causes, "warnings": warnings}


def _warnings(trial: TrialFolder) -> list[str]:
    return read_trained_on(trial.path).warnings if has_model(trial.path) else []


def _row(plan: Plan, trials: list[tuple[TrialFolder, TrialRecord]]) -> Row:
    records, paper = [record for _, record in trials], plan.variant(trials[0][1].point).paper
    scores = (plan.best_score(r.point, folder.read_history()) for folder, r in trials if r.status != "failed")
    statuses = {record.status for record in records}
    names = dict.fromkeys([*(name for record in records for name in record.figures), *paper])
    return {
        "point": records[0].point,
        **_over_seeds(scores),
        "figures": {n: {**_over_seeds(r.figures.get(n) for r in records), "paper": paper.get(n)} for n in names},
        "status": next(status for status in ("failed", "stopped", "finished") if status in statuses),
        "cause": next((record.cause for record in records if record.cause), ""),
        "runs": [f"trials/{folder.path.name}" for folder, _ in trials],
    }


def _over_seeds(values: Iterable[float | None]) -> Row:
    scores = [score for score in values if score is not None]
    return {"mean": mean(scores) if scores else None, "spread": stdev(scores) if scores[1:] else None, "scores": scores}


def _rank(row: Row) -> tuple[bool, bool, float]:
    """A point that failed with any seed cannot win on the strength of its luckier ones."""
    return row["status"] == "failed", row["mean"] is None, -(row["mean"] or 0)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else json.dumps(value)


def _write_table(plan: Plan, rows: list[Row]) -> None:
    records = [
        {
            "rank": rank,
            **{key: _cell(row["point"][key]) for key in plan.search.dimensions},
            plan.search.ranked_by: row["mean"],
            "spread": row["spread"],
            "seeds": len(row["scores"]),
            "status": row["status"],
            "runs": " ".join(row["runs"]),
            **{f"test {n} {part}": f[part] for n, f in row["figures"].items() for part in ("mean", "spread", "paper")},
        }
        for rank, row in enumerate(rows, start=1)
    ]
    header = list({key: None for record in records for key in record})
    write_table(plan.folder.table, header, ([record.get(key) for key in header] for record in records))


def _plot(plan: Plan, rows: list[Row]) -> None:
    """The validation score against each setting, and then each test figure against the first."""
    dimensions, metric = plan.search.dimensions, f"validation {plan.search.ranked_by}"
    figures = dict.fromkeys(name for row in rows for name in row["figures"] if not name.endswith("±"))
    panels = [(key, metric, rows) for key in dimensions]
    panels += [
        (next(iter(dimensions)), f"test {name}", [row["figures"].get(name, {}) for row in rows]) for name in figures
    ]
    across, down = min(len(panels), PANELS_ACROSS), -(-len(panels) // PANELS_ACROSS)
    figure = Figure(figsize=(1 + 4.2 * across, 3.8 * down), layout="constrained")
    for place, (key, title, scores) in enumerate(panels, start=1):
        axes = figure.add_subplot(down, across, place, xlabel=key, ylabel=title)
        places = _places(axes, dimensions[key], [row["point"][key] for row in rows])
        means, spreads, papers = (
            np.array([each.get(part) for each in scores], float) for part in ("mean", "spread", "paper")
        )
        axes.errorbar(places, means, np.nan_to_num(spreads), fmt="o", capsize=3, label="mean and spread")
        if title == metric:
            axes.plot(places[0], means[0], "*", markersize=15, label="best", zorder=3)
        if not np.isnan(papers).all():
            axes.plot(places, papers, "kx", label="the paper")
        axes.legend(fontsize="small")
    with atomically(plan.folder.plot) as partial:
        figure.savefig(partial, dpi=100)


def _places(axes: Any, dimension: Dimension, values: list[Any]) -> list[Any]:
    if dimension.bounds:
        axes.set_xscale("log" if dimension.log_uniform else "linear")
        return values
    labels = [str(_cell(value)) for value in dimension.examples]
    slant = {"rotation": 35, "ha": "right"} if sum(map(len, labels)) > 40 else {}
    axes.set_xticks(range(len(labels)), labels, parse_math=False, **slant)
    return [dimension.examples.index(value) for value in values]
