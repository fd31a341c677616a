"""Filling in the page. Jinja escapes every value, and the page allows no script and no outside request."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from thoraxrl.files import write_text
from thoraxrl.html.pictures import HEAT_MAP_CAUTION, data_address
from thoraxrl.html.plots import Plot, learning_curves, trial_curves
from thoraxrl.html.tables import NO_RL_GAIN, evaluation_tables, rl_gain_table, search_tables
from thoraxrl.storage.model import has_model, read_rl_gain
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.storage.search_folder import SearchFolder

PAGE = "report.html"


def write_run_page(
    run: RunFolder,
    result: Mapping[str, Any] | None = None,
    plots: Sequence[Plot] = (),
    cases: Any = None,
    into: Path | None = None,
) -> None:
    history, tables = run.read_history(), list(evaluation_tables(result)) if result else []
    gains = result["rl_gain"] if result else has_model(run.path) and read_rl_gain(run.path)
    if gains and not result:
        tables = [rl_gain_table(gains, "validation")]
    _write(
        into or run.path,
        title=run.path.name,
        warnings=(result or {}).get("warnings", ()),
        verdict=result["verdict"] if result else "Run thoraxrl evaluate to add scores, controls and studies.",
        constant_report=(result or {}).get("constant_report"),
        curves=[learning_curves(history)] if history else [],
        tables=tables,
        no_rl_gain=None if gains else NO_RL_GAIN,
        plots=plots,
        cases=cases or {},
        settings=run.config.read_text("utf-8"),
    )


def write_search_page(folder: SearchFolder, result: Mapping[str, Any], description: str) -> None:
    scores = "Scores by setting", data_address(folder.plot.read_bytes(), "png")
    curves = trial_curves([trial.read_history() for trial, _ in folder.trials()], result["metric"])
    tables, settings = list(search_tables(result)), folder.search.read_text("utf-8")
    _write(
        folder.path,
        title=folder.path.name,
        warnings=result["warnings"],
        verdict=description,
        constant_report=None,
        no_rl_gain=None,
        curves=[],
        tables=tables,
        plots=[scores, curves],
        cases={},
        settings=settings,
    )


def _write(folder: Path, **values: Any) -> None:
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    page = Environment(autoescape=True, undefined=StrictUndefined).from_string(template)
    write_text(folder / PAGE, page.render(heat_map_caution=HEAT_MAP_CAUTION, **values))
