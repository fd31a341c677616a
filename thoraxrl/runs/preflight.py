"""Before a job starts: can every node do its part, and can the cluster ever meet the request?"""

import math
import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.errors import UserError
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.storage.model import read_description
from thoraxrl.tasks.task import task_of

CPU_SHARES = (8, 4, 2, 1, 0.5, 0.25)
Resources = dict[str, float]


def check_cluster(recipe: Recipe, out: Path, at_once: int = 1) -> HardwareSettings:
    """The hardware settings with each learner's share filled in, for `at_once` runs side by side."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    hardware = plan_learners(recipe.hardware, [node["Resources"] for node in nodes], at_once)
    usable = [node for node in nodes if _room(node["Resources"], hardware.cpus_per_learner, hardware.gpus_per_learner)]
    # A node that has just died is still listed, and gives no answer.
    answered = _probe_nodes(usable, recipe, out)
    return plan_learners(recipe.hardware, [node["Resources"] for node in answered], at_once)


def plan_learners(hardware: HardwareSettings, nodes: Sequence[Resources], at_once: int = 1) -> HardwareSettings:
    gpus = hardware.gpus_per_learner
    if gpus is None:
        has_gpus = any(node.get("GPU") for node in nodes)
        gpus = int(hardware.device == "cuda" or (hardware.device == "auto" and has_gpus))

    def room(cpus: float) -> int:
        return sum(_room(node, cpus, gpus) for node in nodes)

    # As many runs side by side as whole cores allow, then as many cores for each as are left.
    wanted = max(hardware.learners, min(hardware.learners * at_once, room(1)))
    cpus = hardware.cpus_per_learner or next((share for share in CPU_SHARES if room(share) >= wanted), 1)
    if room(cpus) < hardware.learners and not hardware.autoscaling:
        sizes = "; ".join(f"{node.get('CPU', 0):g} CPUs and {node.get('GPU', 0):g} GPUs" for node in nodes)
        raise UserError(
            f"The cluster can never hold {hardware.learners} learners of {cpus:g} CPUs and {gpus:g} GPUs each. "
            f"Its nodes have: {sizes or 'nothing'}. If it grows on demand, set hardware.autoscaling=true."
        )
    return hardware.model_copy(update={"cpus_per_learner": cpus, "gpus_per_learner": gpus})


def runs_at_once(hardware: HardwareSettings) -> int:
    nodes = (node["Resources"] for node in ray.nodes() if node["Alive"])
    room = sum(_room(node, hardware.cpus_per_learner, hardware.gpus_per_learner) for node in nodes)
    return max(1, room // hardware.learners)


def _room(node: Resources, cpus: float | None, gpus: float | None) -> int:
    by_cpus = math.floor(node.get("CPU", 0) / (cpus or 1) + 1e-9)
    return min(by_cpus, int(node.get("GPU", 0)) * math.floor(1 / gpus + 1e-9)) if gpus else by_cpus


def _probe_nodes(nodes: Sequence[Any], recipe: Recipe, out: Path) -> list[Any]:
    task = task_of(recipe)
    studies = [s for split in ("train", "validation") for s in task.dataset.split(split)] if task.dataset else []
    images = ray.put([path for study in studies for path in study.images])
    marker = out / f".partial-{uuid.uuid4().hex}"
    marker.touch()
    here = ray.get_runtime_context().get_node_id()
    probe = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(lambda _, *arguments: node_problem(*arguments))
    try:
        probes = {
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                task.registrations, recipe, images, marker
            ): node
            for node in nodes
            if node["NodeID"] != here
        }
        if problem := node_problem(recipe, ray.get(images), marker):
            raise UserError(problem)
        answered = [node for node in nodes if node["NodeID"] == here]
        for answer, node in probes.items():
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
            try:
                problem = ray.get(answer, timeout=recipe.hardware.wait_seconds)
            except RayTaskError as error:
                problem = f"{type(error.cause).__name__}: {error.cause}"
            except TimeoutError:
                problem = f"it gave no answer in {recipe.hardware.wait_seconds:g} s."
            except RayError:
                continue
            if problem:
                raise UserError(f"On the node {name}: {problem}")
            answered.append(node)
        return answered
    finally:
        marker.unlink()


def node_problem(recipe: Recipe, images: Sequence[str], marker: Path) -> str | None:
    """Why this node could not run a learner, if it could not."""
    if not (marker.exists() and os.access(marker.parent, os.W_OK)):
        return f"the output folder {marker.parent} is not shared with it, or cannot be written."
    if missing := next((path for path in images if not os.access(path, os.R_OK)), None):
        return f"the data is not there: {missing} cannot be read."
    try:
        inherited = [read_description(run) for run in recipe.parents]
        Backbone(ModelSpec(images=recipe.images, backbone=recipe.backbone), load_pretrained=not inherited)
        task_of(recipe).find_plugins()
    except UserError as error:
        return str(error)
    return None
