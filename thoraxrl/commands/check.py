"""`thoraxrl check`: try a plug-in on phantoms, and say what is wrong with it."""

import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from gymnasium.utils.env_checker import check_env

from thoraxrl.agents.views import Views
from thoraxrl.agents.writer.prefixes import Reports
from thoraxrl.commands.load import load
from thoraxrl.data.phantoms import built_in_phantoms, draw_frontal
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.settings import DataSettings
from thoraxrl.data.studies import SPLITS
from thoraxrl.envs.batch import EnvBatch, Key
from thoraxrl.envs.contract import check_episodes, check_steady_rewards
from thoraxrl.errors import UserError, cause_of, first_few, suggest
from thoraxrl.evaluation.split import predict_split
from thoraxrl.files import PathLike
from thoraxrl.functions import LABEL_OUTPUTS, find_function, parameter_names
from thoraxrl.metrics.findings.labeller import make_labeller
from thoraxrl.progress import console, warn
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import TASKS, default_task, definition
from thoraxrl.runs.config import Overrides, layered, make_recipe, parse_overrides
from thoraxrl.runs.loop import train_with_recovery
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.tasks.task import Task, task_of

VIEW_COUNTS = [2, 1, 1]
TOLERANCE = 1e-3
STUDIES = 32

Trial = Callable[[str, dict[str, Any]], Task[Any, Any]]


def check(kind: str, name: str, data: PathLike | None = None, *, set: Overrides | None = None) -> dict[str, Any]:
    """Raises a UserError that names the fault. `set` gives the plug-in's options, as it does for `train`."""
    if kind not in CHECKS:
        raise UserError(f"There is no kind of plug-in '{kind}'. {suggest(kind, CHECKS)}")
    if kind == "reader" and data is None:
        raise UserError("To check a reader, name some data for it to read.")

    def trial(task: str, settings: dict[str, Any]) -> Task[Any, Any]:
        return task_of(make_recipe(task, data or built_in_phantoms(), "tiny", set=settings | parse_overrides(set)))

    try:
        CHECKS[kind](name, trial)
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"The {kind} '{name}' failed with {cause_of(error)}") from error
    return {"kind": kind, "name": name, "problems": []}


def _check_environment(name: str, trial: Trial) -> None:
    task = _task_of_environment(name, trial)
    spec = task.checked_spec()
    for split in SPLITS:
        with task.env_maker(split, spec).for_scoring() as env, torch.no_grad():
            check_episodes(env)
            if split == "validation":
                check_steady_rewards(env)
                with warnings.catch_warnings(action="ignore"):
                    check_env(env.unwrapped, skip_render_check=True, skip_close_check=True)
    _rehearse(task.recipe)
    warn(*task.warnings(spec))


def _check_by_rehearsal(settings: Callable[[str], dict[str, Any]], name: str, trial: Trial) -> None:
    _rehearse(trial("report", settings(name)).recipe)


def _check_metric(name: str, trial: Trial) -> None:
    is_for_labels = not LABEL_OUTPUTS.isdisjoint(parameter_names(find_function("metrics", name)))
    _rehearse(trial("classify" if is_for_labels else "report", {"metrics": [name]}).recipe)


def _rehearse(recipe: Recipe) -> None:
    """Train for one short epoch of each stage, evaluate and predict."""
    brief = {f"{stage}.epochs": min(1, recipe.stage(stage).epochs) for stage in recipe.STAGES}
    brief |= {"data.limit": STUDIES, "env.episodes_per_epoch": STUDIES, "env.validation_episodes": STUDIES}
    with tempfile.TemporaryDirectory() as folder, console.capture():
        run = RunFolder(folder)
        train_with_recovery(layered(recipe.task, recipe.model_dump(), brief), run)
        predict_split(folder, None, "test", None, None).evaluation().summary(with_meteor_1_5=False)
        load(folder).predict(draw_frontal([], np.random.default_rng(0)), run.path / "maps", any_image=True)


def _task_of_environment(name: str, trial: Trial) -> Task[Any, Any]:
    """Its attributes say which task it is for. A factory may refuse the arguments of the other task."""
    tasks, refusals = [trial(task, {"env.id": name}) for task in TASKS], []
    for task in tasks:
        try:
            with task.env_maker("train")() as env:
                if env.has_wrapper_attr(task.ENV_ATTRIBUTE):
                    return task
        except (TypeError, UserError) as error:
            refusals.append(error)
    if len(refusals) == len(tasks):
        raise refusals[-1]
    return tasks[-1]  # Its contract says what is missing.


@torch.no_grad()
def _check_reward(name: str, trial: Trial) -> None:
    with EnvBatch(trial("report", {"reward.weights": {name: 1}}).env_maker("train")) as envs:
        _, infos = envs.reset([Key(seed) for seed in range(4)])
        tokens = np.stack([info["target"] for info in infos]).clip(min=0)[:, None]
        lengths = np.array([[(infos[0]["target"] >= 0).sum()], [1], [3], [tokens.shape[-1]]])
        tokens[1], tokens[3] = 0, 2  # Beside a perfect report: an empty one, a short one and one that never ends.
        together = envs.play(tokens, lengths).returns
        if not np.allclose(together[:1], envs.play(tokens[:1], lengths[:1]).returns):
            raise UserError(f"The reward '{name}' must give a pair the same score each time, whatever its batch.")


def _check_prior(name: str, trial: Trial) -> None:
    network, views = _network(trial("classify", {"classifier.priors": [name]}))
    logits = network(views).logits
    _require_same(name, "a study's result must not depend on its batch", logits[-1], network(_last(views)).logits[0])
    _require_gradients(name, logits, network.team.priors)


def _check_writer(name: str, trial: Trial) -> None:
    writer, views = _network(trial("report", {"writer.name": name}))
    words, studies, device = len(writer.spec.vocabulary), len(VIEW_COUNTS), views.data.device
    tokens, lengths = np.random.default_rng(0).integers(2, words, (studies, 1, 4)), np.full((studies, 1), 4)
    encoded, reports = writer.encode_images(views), Reports(tokens, lengths, device)
    logits = writer.logits(encoded, reports)
    if logits.shape != (tokens.size, words):
        raise UserError(f"'{name}': logits must be [tokens, vocabulary]. Flatten them with reports.slots.unpad.")
    alone = writer.logits(writer.encode_images(_last(views)), Reports(tokens[-1:], lengths[-1:], device))
    _require_same(name, "a study's result must not depend on its batch", logits[-4:], alone)
    with torch.no_grad():
        state = writer.start(encoded, studies, 1)
        stepped = torch.stack([state.step(previous, torch.arange(studies)) for previous in reports.inputs.T], 1)
        stepped = writer.head()(stepped.flatten(0, 1))
    _require_same(name, "logits must not look ahead, and `start` must agree with them", logits, stepped)
    _require_gradients(name, logits, writer)


def _check_reader(name: str, trial: Trial) -> None:
    settings: DataSettings = trial("classify", {"data.reader": name, "data.limit": None}).recipe.data
    dataset = read_dataset(settings.path or "", settings)
    if len({study.id for study in dataset.studies}) < len(dataset.studies):
        raise UserError(f"The reader '{name}' must give each study an id of its own.")
    if unknown := {label for s in dataset.studies for label in s.labels or ()} - {*dataset.label_names}:
        raise UserError(f"The reader '{name}' must list these in label_names: {first_few(sorted(unknown))}.")
    task = trial(default_task(dataset), {"data.reader": name})
    task.checked_spec()


def _check_labeller(name: str, trial: Trial) -> None:
    reports, labeller = ["The heart is enlarged.", "No pleural effusion.", ""], make_labeller(name)
    if not np.array_equal(labeller.labels(reports)[:1], labeller.labels(reports[:1])):
        raise UserError(f"The labeller '{name}' must give a report the same labels, whatever its batch.")


def _network(task: Task[Any, Any]) -> tuple[Any, Views]:
    size = task.recipe.images.size
    network = definition(task.recipe.task).network(task.checked_spec(), load_pretrained=False).eval()
    return network, Views(torch.randint(256, (sum(VIEW_COUNTS), size, size), dtype=torch.uint8), VIEW_COUNTS)


def _last(views: Views) -> Views:
    return Views(views.data[-1:], [1])


def _require_same(name: str, rule: str, one: torch.Tensor, other: torch.Tensor) -> None:
    if not torch.allclose(one, other, atol=TOLERANCE):
        raise UserError(f"'{name}': {rule}.")


def _require_gradients(name: str, outputs: torch.Tensor, module: torch.nn.Module) -> None:
    outputs.sum().backward()
    if idle := [key for key, weight in module.named_parameters() if weight.requires_grad and weight.grad is None]:
        raise UserError(f"'{name}': these weights get no gradient, so they would never learn: {first_few(idle)}.")


CHECKS: dict[str, Callable[[str, Trial], None]] = {
    "environment": _check_environment,
    "reward": _check_reward,
    "metric": _check_metric,
    "algorithm": partial(_check_by_rehearsal, lambda name: {"policy_gradient.algorithm": name}),
    "backbone": partial(_check_by_rehearsal, lambda name: {"backbone.name": name}),
    "prior": _check_prior,
    "writer": _check_writer,
    "reader": _check_reader,
    "labeller": _check_labeller,
}
