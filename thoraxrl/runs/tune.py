"""`thoraxrl tune`."""

import shutil
from dataclasses import replace
from typing import Any

from thoraxrl.errors import UserError
from thoraxrl.files import PathLike, write_text
from thoraxrl.policies.recipe import Recipe
from thoraxrl.progress import say
from thoraxrl.runs.config import (
    Overrides,
    layered,
    make_recipe,
    parse_overrides,
    placement_flags,
    require_same_settings,
    resumed_recipe,
)
from thoraxrl.runs.search.folder import SearchFolder
from thoraxrl.runs.search.plan import Plan
from thoraxrl.runs.search.space import Search, read_search
from thoraxrl.runs.yaml_files import read_yaml, to_yaml


def tune(
    search: PathLike,
    data: PathLike | None = None,
    *,
    out: PathLike,
    preset: str | None = None,
    config: PathLike | None = None,
    set: Overrides | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    inputs: Overrides | None = None,
    resume: bool = False,
    address: str | None = None,
    learners: int | None = None,
    gpus_per_learner: float | None = None,
) -> dict[str, Any]:
    """Run a search, given as a YAML file or as the name of one of ours, into the folder `out`."""
    folder = SearchFolder(out)
    resuming = resume and folder.search.exists()
    saved = Search.parse(read_yaml(folder.search)) if resuming else None
    wanted = read_search(
        search, parse_overrides(inputs), trials=trials, seeds=None if seeds is None else list(range(seeds))
    )
    if saved and trials is None and (saved.trials or 0) > (wanted.trials or 0):
        wanted = wanted.model_copy(update={"trials": saved.trials})
    given = parse_overrides(set) | placement_flags(data, address, learners, gpus_per_learner)
    overrides = {**wanted.set, "select_by": wanted.ranked_by} | given
    if saved:
        require_same_settings(saved, wanted, free=("trials", "description"))
        stored = layered(saved.task, {}, read_yaml(folder.base))
        base = resumed_recipe(stored, preset, config, overrides if preset or config else given)
    else:
        base = make_recipe(wanted.task, None, preset, config, overrides)
        folder.require_empty(", or go on with its search by adding --resume" if folder.search.exists() else "")
    plan = Plan(wanted, base, folder, given_hardware=base.hardware)
    first = _require_valid(plan)
    with folder.locked():
        return _run(plan, first)


def _require_valid(plan: Plan) -> Recipe:
    """Every listed value and both ends of every range, before anything runs. Returns the first trial's recipe."""
    search, seed = plan.search, plan.search.seeds[0]
    if plan.base.select_by != search.ranked_by:
        raise UserError("A search's `metric` picks each trial's model, so select_by cannot be set beside it.")
    points = search.points()
    if search.searcher == "optuna" or search.scheduler == "pbt":
        points += [points[0] | {key: value} for key, each in search.dimensions.items() for value in each.examples]
    return [plan.recipes(point, seed) for point in points][0][0]  # noqa: RUF015


def _run(plan: Plan, first: Recipe) -> dict[str, Any]:
    from thoraxrl.policies.tasks import task_of
    from thoraxrl.runs.cluster import connected
    from thoraxrl.runs.page.writing import write_search_page
    from thoraxrl.runs.preflight import check_cluster, runs_at_once
    from thoraxrl.runs.search.results import write_results
    from thoraxrl.runs.search.tuner import run_trials

    search, folder, task = plan.search, plan.folder, task_of(first)
    task.blueprint(task.env_maker("train")())  # Unusable data stops the search here, and not each trial in turn.
    task.env_maker("validation")()
    trials = (len(search.points()) if search.searcher != "optuna" else search.trials or 1) * len(search.seeds)
    with connected(first.hardware, folder.path):
        hardware = check_cluster(first, folder.path, at_once=trials)
        write_text(folder.base, to_yaml(plan.base.model_dump(mode="json")))
        write_text(folder.search, to_yaml(search.model_dump(mode="json")))
        placed = replace(plan, base=plan.base.model_copy(update={"hardware": hardware}), at_once=runs_at_once(hardware))
        say(f"{trials} trials, {min(trials, placed.at_once)} at a time, ranked on validation {search.ranked_by}.")
        errors = run_trials(placed)
    result = write_results(plan, errors)
    write_search_page(folder, result, search.description)
    if not result["errors"]:
        shutil.rmtree(folder.shared_stages, ignore_errors=True)
    return result
