"""The end of a search: a ranked table, a plot and best.yaml."""

import json
from collections import defaultdict
from statistics import mean, stdev
from typing import Any

from matplotlib.figure import Figure

from thoraxrl.data.tables import write_table
from thoraxrl.errors import TrainingError
from thoraxrl.files import atomically, write_text
from thoraxrl.runs.search.folder import TrialFolder, TrialRecord
from thoraxrl.runs.search.plan import Plan
from thoraxrl.runs.search.space import point_name
from thoraxrl.runs.yaml_files import to_yaml

Row = dict[str, Any]
PANELS_ACROSS = 3


def write_results(plan: Plan, errors: list[str]) -> dict[str, Any]:
    groups = defaultdict(list)
    for folder, record in plan.folder.trials():
        groups[point_name(record.point)].append((folder, record))
    rows = sorted((_row(plan, trials) for trials in groups.values()), key=_rank)
    causes = [row["cause"] for row in rows if row["cause"]] + errors
    if not rows or rows[0]["mean"] is None:
        raise TrainingError(f"No trial gave a model. {causes[0] if causes else ''}")
    keys, metric = list(plan.search.space), plan.search.ranked_by
    write_table(
        plan.folder.table,
        ("rank", *keys, metric, "spread", "seeds", "status", "runs"),
        (
            [
                rank,
                *(_cell(row["point"][key]) for key in keys),
                row["mean"],
                row["spread"],
                len(row["scores"]),
                row["status"],
                " ".join(row["runs"]),
            ]
            for rank, row in enumerate(rows, start=1)
        ),
    )
    _plot(plan, [row for row in rows if row["mean"] is not None])
    best = plan.stored(plan.recipe(rows[0]["point"], plan.search.seeds[0]))
    write_text(plan.folder.best, to_yaml(best.model_dump(mode="json", exclude={"hardware"})))
    return {"out": str(plan.folder.path), "metric": metric, "best": rows[0]["point"], "points": rows, "errors": causes}


def _row(plan: Plan, trials: list[tuple[TrialFolder, TrialRecord]]) -> Row:
    statuses = {record.status for _, record in trials}
    best = (plan.best_score(folder.read_history()) for folder, record in trials if record.status != "failed")
    scores = [score for score in best if score is not None]
    return {
        "point": trials[0][1].point,
        "mean": mean(scores) if scores else None,
        "spread": stdev(scores) if len(scores) > 1 else None,
        "scores": scores,
        "status": next(status for status in ("failed", "stopped", "finished") if status in statuses),
        "cause": next((record.cause for _, record in trials if record.cause), ""),
        "runs": [f"trials/{folder.path.name}" for folder, _ in trials],
    }


def _rank(row: Row) -> tuple[bool, bool, float]:
    """A point that failed with any seed cannot win on the strength of its luckier ones."""
    return row["mean"] is None, row["status"] == "failed", -(row["mean"] or 0)


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else json.dumps(value)


def _plot(plan: Plan, rows: list[Row]) -> None:
    space = plan.search.space
    across, down = min(len(space), PANELS_ACROSS), -(-len(space) // PANELS_ACROSS)
    figure = Figure(figsize=(1.5 + 4 * across, 3.6 * down), layout="constrained")
    for place, (key, dimension) in enumerate(space.items(), start=1):
        axes = figure.add_subplot(down, across, place)
        values = [row["point"][key] for row in rows]
        if not dimension.bounds:
            values = [dimension.examples.index(value) for value in values]
            labels = [str(_cell(value)) for value in dimension.examples]
            slant = 30 * (sum(map(len, labels)) > 40)
            axes.set_xticks(
                range(len(labels)), labels, parse_math=False, rotation=slant, ha="right" if slant else "center"
            )
        axes.errorbar(values, [row["mean"] for row in rows], [row["spread"] or 0 for row in rows], fmt="o", capsize=3)
        axes.plot(values[0], rows[0]["mean"], "*", markersize=15, label="best", zorder=3)
        axes.set(xlabel=key, ylabel=f"validation {plan.search.ranked_by}")
        if dimension.log_uniform:
            axes.set_xscale("log")
    figure.axes[0].legend()
    with atomically(plan.folder.plot) as partial:
        figure.savefig(partial, dpi=110)
