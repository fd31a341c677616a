"""`thoraxrl train`."""

from collections.abc import Sequence
from typing import Any

from thoraxrl.commands.gpus import can_have_gpus
from thoraxrl.errors import TrainingError
from thoraxrl.files import PathLike
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.runs.config import Overrides, make_recipe, parse_overrides, placement_flags, resumed_recipe
from thoraxrl.storage.run_folder import RunFolder


def train(
    task: str,
    data: PathLike | None = None,
    *,
    out: PathLike,
    preset: str | None = None,
    config: PathLike | None = None,
    set: Overrides | None = None,
    seed: int | None = None,
    init_from: PathLike | None = None,
    resume: bool = False,
    env: str | None = None,
    agent: str | None = None,
    address: str | None = None,
    learners: int | None = None,
    gpus_per_learner: float | None = None,
    callbacks: Sequence[Any] = (),
) -> dict[str, Any]:
    """Train a report writer or a classifier into the folder `out`, and return its best epoch.

    Each of the `callbacks` is a function of an epoch's entry in the history, one of Tune's `LoggerCallback`s such as
    `MLflowLoggerCallback`, or a subclass of `RLlibCallback`.
    """
    overrides = parse_overrides(set) | placement_flags(data, address, learners, gpus_per_learner)
    flags = {"seed": seed, "env.id": env, "init_from.run": init_from and str(init_from)}
    overrides |= {key: value for key, value in flags.items() if value is not None}
    with RunFolder.to_write(out) as run:
        resuming = resume and run.config.exists()
        if resuming:
            recipe = resumed_recipe(run.read_recipe(), preset, config, {"task": task, **overrides}, agent)
        else:
            run.require_empty(", or go on with its run by adding --resume" if run.config.exists() else "")
            recipe = make_recipe(task, None, preset, config, overrides, agent, can_have_gpus)
        try:
            with run.locked():
                if not resuming:
                    run.require_empty()  # Another run may have come and gone since the check above.
                return _train(recipe, run, callbacks)
        except OSError as error:
            raise TrainingError(
                f"{error.filename or run}: {error.strerror or error}. "
                "Checkpoints already taken are intact: put that right and add --resume."
            ) from error


def _train(recipe: Recipe, run: RunFolder, callbacks: Sequence[Any]) -> dict[str, Any]:
    from thoraxrl.html.pages import PAGE, write_run_page  # Torch and Ray take seconds to import.
    from thoraxrl.runs.loop import train_with_recovery

    history = run.read_history()
    result = train_with_recovery(recipe, run, callbacks)
    if run.read_history() != history or not (run.path / PAGE).exists():  # An evaluation's page is kept.
        write_run_page(run)
    return result
