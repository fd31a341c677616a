"""`thoraxrl tune`."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from typing import Any

from thoraxrl.commands.gpus import can_have_gpus
from thoraxrl.envs.making import Registrations
from thoraxrl.errors import UserError, first_few
from thoraxrl.files import PathLike, write_text
from thoraxrl.progress import say, warn
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.runs.config import (
    Overrides,
    layered,
    make_recipe,
    parse_overrides,
    placement_flags,
    require_same_settings,
    resumed_recipe,
)
from thoraxrl.search.plan import Plan
from thoraxrl.search.space import Search, read_search
from thoraxrl.storage.search_folder import SearchFolder
from thoraxrl.storage.yaml_files import read_stored_settings, read_yaml, to_yaml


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
    has_gpus = cache(partial(can_have_gpus, in_trials=True))
    with SearchFolder.to_write(out) as folder:
        resuming = resume and folder.search.exists()
        saved = Search.parse(read_yaml(folder.search)) if resuming else None
        wanted = read_search(
            search, parse_overrides(inputs), trials=trials, seeds=None if seeds is None else list(range(seeds))
        )
        if saved and trials is None and (saved.trials or 0) > (wanted.trials or 0):
            wanted = wanted.model_copy(update={"trials": saved.trials})
        given = parse_overrides(set) | placement_flags(data, address, learners, gpus_per_learner)
        for_full = {**wanted.set, "select_by": wanted.ranked_by} | given
        for_trials = {**wanted.set, **wanted.while_searching, "select_by": wanted.ranked_by} | given
        if saved:
            require_same_settings(_as_run(saved), _as_run(wanted), free=("trials", "description"))
            stored = layered(saved.task, {}, read_stored_settings(folder.base))
            base = resumed_recipe(stored, preset, config, for_trials if preset or config else given)
        else:
            folder.require_empty(", or go on with its search by adding --resume" if folder.search.exists() else "")
            base = make_recipe(wanted.task, None, preset, config, for_trials, can_have_gpus=has_gpus)
        # A search of format version 1 has no such file.
        if saved and (folder.recipe.exists() or not (preset or config)):
            full = layered(saved.task, {}, read_yaml(folder.recipe if folder.recipe.exists() else folder.base), given)
        else:
            full = make_recipe(wanted.task, None, preset, config, for_full, can_have_gpus=has_gpus)
        plan = Plan(wanted, base, folder, given_hardware=base.hardware)
        recipes = _require_valid(plan, full)
        plan = replace(plan, registrations=Registrations(recipe.env.id for each in recipes for recipe in each))
        with folder.locked():
            return _run(plan, recipes[0][0], full)


def _as_run(search: Search) -> Search:
    """What its trials depend on."""
    return search.model_copy(update={"set": search.set | search.while_searching, "while_searching": {}})


def _require_valid(plan: Plan, full: Recipe) -> list[list[Recipe]]:
    """Every listed value and both ends of every range, before anything runs. Returns those trials' recipes."""
    search, seed = plan.search, plan.search.seeds[0]
    if plan.base.select_by != search.ranked_by:
        raise UserError("A search's `metric` picks each trial's model, so select_by cannot be set beside it.")
    points = search.points()
    if search.searcher == "optuna" or search.scheduler == "pbt":
        points += [points[0] | {key: value} for key, each in search.dimensions.items() for value in each.examples]
    for point in points:
        plan.recipes(point, seed, base=full)
    return [plan.recipes(point, seed) for point in points]


def _twins(plan: Plan) -> list[str]:
    """Warns of points that would train the same model, and refuses a search that has no others."""
    alike = defaultdict(list)
    for point in plan.search.points():
        alike[repr(list(map(_in_effect, plan.recipes(point, 0))))].append(json.dumps(point))
    twins = [
        f"With these settings, {first_few(each, ' and ')} are the same run." for each in alike.values() if each[1:]
    ]
    if twins and len(alike) == 1:
        raise UserError(twins[0])
    return twins


def _in_effect(recipe: Recipe) -> dict[str, Any]:
    """Without the settings of a stage that does not run."""
    idle = {name for name in recipe.STAGES if not recipe.stage(name).epochs}
    return recipe.model_dump(exclude=idle | (recipe.second_stage_only() if recipe.STAGES[1] in idle else set()))


def _run(plan: Plan, first: Recipe, full: Recipe) -> dict[str, Any]:
    from thoraxrl.html.pages import write_search_page
    from thoraxrl.runs.cluster import connected
    from thoraxrl.runs.preflight import check_cluster, keeping_gpus, runs_at_once
    from thoraxrl.search.results import write_results
    from thoraxrl.search.tuner import run_trials
    from thoraxrl.tasks.held_out import validation_overlap
    from thoraxrl.tasks.task import task_of

    search, folder, task = plan.search, plan.folder, task_of(first)
    task.checked_spec()  # Unusable data stops the search here, and not each trial in turn.
    for key in (key for key in search.varied_keys if key.partition(".")[0] in task.pinned):
        raise UserError(f"The search varies {key}, and the environment has its own, so the trials would not differ.")
    warn(*(warnings := [*_twins(plan), *(() if folder.search.exists() else validation_overlap(task))]))
    trials = (len(search.points()) if search.searcher != "optuna" else search.trials or 1) * len(search.seeds)
    with connected(first.hardware, folder.path):
        hardware = check_cluster(first, None if folder.uri else folder.path, at_once=trials)
        stored = keeping_gpus(plan.base, hardware)
        for file, settings in ((folder.base, stored), (folder.recipe, full), (folder.search, search)):
            write_text(file, to_yaml(settings.model_dump(mode="json")))
        folder.sync()
        placed = replace(plan, base=plan.base.model_copy(update={"hardware": hardware}), at_once=runs_at_once(hardware))
        say(f"{trials} trials, {min(trials, placed.at_once)} at a time, ranked on validation {search.ranked_by}.")
        errors = run_trials(placed)
    folder.refresh()
    result = write_results(plan, full, errors, warnings)
    warn(*result["warnings"][len(warnings) :])
    write_search_page(folder, result, search.description)
    if not result["errors"]:
        folder.remove(folder.SHARED_STAGES)
    return result
