"""Before a job starts: can every node do its part, and can the cluster ever meet the request?"""

import math
import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.compute import require_usable_gpu
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.errors import UserError
from thoraxrl.policies.distributed.nodes import WITHOUT_GPUS, Resources, cuda_gpus, has_real_gpu, live_nodes
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.supply import can_grow, find_gpu_node
from thoraxrl.storage.model import read_description
from thoraxrl.storage.output_folder import UNFINISHED
from thoraxrl.stores.places import Uri, parse_place
from thoraxrl.stores.store import Store
from thoraxrl.tasks.task import task_of

CPU_SHARES = (8, 4, 2, 1, 0.5, 0.25)
RUNS_ON_A_GROWING_CLUSTER = 4  # It adds nodes only for what is asked of it.
USE_A_STORE = "Where nodes share no disk, give a URI such as s3://bucket/folder."


def check_cluster(recipe: Recipe, shared: Path | None = None, at_once: int = 1) -> HardwareSettings:
    """The hardware settings with each learner's share filled in, for `at_once` runs side by side.

    `shared` is a folder that every node must be able to write.
    """
    given = recipe.hardware.model_copy(update={"autoscaling": can_grow(recipe.hardware)})
    if given.gpus_per_learner or (given.gpus_per_learner is None and given.device == "cuda"):
        find_gpu_node(given)  # Its size says how many cores each learner can have.
    nodes = [node for node in ray.nodes() if node["Alive"]]
    hardware = plan_learners(given, [node["Resources"] for node in nodes], at_once)
    usable = [node for node in nodes if _room(node["Resources"], hardware.cpus_per_learner, hardware.gpus_per_learner)]
    # A node that has just died is still listed, and gives no answer.
    answered = _probe_nodes(usable, recipe.model_copy(update={"hardware": hardware}), shared)
    given = given.model_copy(update={"gpus_per_learner": hardware.gpus_per_learner})
    return plan_learners(given, [node["Resources"] for node in answered], at_once)


def replan(recipe: Recipe, planned: HardwareSettings) -> HardwareSettings:
    """After a loss. The learners may share fewer cores, but they wait for the GPUs that they were planned with."""
    if planned.gpus_per_learner:
        return planned
    without_gpus = recipe.hardware.model_copy(update={"gpus_per_learner": 0})
    return check_cluster(recipe.model_copy(update={"hardware": without_gpus}))


def keeping_gpus(recipe: Recipe, planned: HardwareSettings) -> Recipe:
    """What to store, so that a run which is resumed while its GPUs are away does not go on with CPUs."""
    kept = {"gpus_per_learner": planned.gpus_per_learner} if planned.gpus_per_learner else {}
    return recipe.model_copy(update={"hardware": recipe.hardware.model_copy(update=kept)})


def plan_learners(hardware: HardwareSettings, nodes: Sequence[Resources], at_once: int = 1) -> HardwareSettings:
    gpus = hardware.gpus_per_learner
    if gpus is None:
        gpus = int(hardware.device == "cuda" or (hardware.device == "auto" and any(map(cuda_gpus, nodes))))
    # More GPU nodes would be like those that it has.
    copies = hardware.learners * at_once if hardware.autoscaling and gpus else 1

    def room(cpus: float) -> int:
        return copies * sum(_room(node, cpus, gpus) for node in nodes)

    # As many runs side by side as whole cores allow, then as many cores for each as are left.
    wanted = room(1) if copies > 1 else min(hardware.learners * at_once, room(1))
    wanted = max(hardware.learners, wanted)
    cpus = hardware.cpus_per_learner or next((share for share in CPU_SHARES if room(share) >= wanted), 1)
    if room(cpus) < hardware.learners and not hardware.autoscaling:
        sizes = "; ".join(f"{node.get('CPU', 0):g} CPUs and {cuda_gpus(node)} GPUs" for node in nodes)
        raise UserError(
            f"The cluster can never hold {hardware.learners} learners of {cpus:g} CPUs and {gpus:g} GPUs each. "
            f"Its nodes have: {sizes or 'nothing'}. If it grows on demand, set hardware.autoscaling=true."
            + WITHOUT_GPUS
            * bool(gpus)
        )
    return hardware.model_copy(update={"cpus_per_learner": cpus, "gpus_per_learner": gpus})


def runs_at_once(hardware: HardwareSettings) -> int:
    room = sum(_room(node, hardware.cpus_per_learner, hardware.gpus_per_learner) for node in live_nodes())
    return max(RUNS_ON_A_GROWING_CLUSTER if hardware.autoscaling else 1, room // hardware.learners)


def _room(node: Resources, cpus: float | None, gpus: float | None) -> int:
    by_cpus = math.floor(node.get("CPU", 0) / (cpus or 1) + 1e-9)
    return min(by_cpus, cuda_gpus(node) * math.floor(1 / gpus + 1e-9)) if gpus else by_cpus


def _probe_nodes(nodes: Sequence[Any], recipe: Recipe, shared: Path | None) -> list[Any]:
    task, data = task_of(recipe), recipe.data
    if data.is_in_a_store:
        files = [place for place in (data.path, data.images) if place]
    else:
        splits = (task.dataset.split(split) for split in ("train", "validation")) if task.dataset else ()
        files = [path for studies in splits for study in studies for path in study.images]
    here, files_once = ray.get_runtime_context().get_node_id(), ray.put(files)
    probe = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(lambda _, *arguments: node_problem(*arguments))
    with NamedTemporaryFile(dir=shared, prefix=UNFINISHED) if shared else nullcontext() as file:
        marker = Path(file.name) if file else None
        probes = {
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                task.registrations, recipe, files_once, marker, has_real_gpu(node["Resources"])
            ): node
            for node in nodes
            if node["NodeID"] != here
        }
        answered = [node for node in nodes if node["NodeID"] == here]
        if problem := node_problem(recipe, files, marker, any(has_real_gpu(node["Resources"]) for node in answered)):
            raise UserError(problem)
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


def node_problem(recipe: Recipe, files: Sequence[str], marker: Path | None, has_gpu: bool = False) -> str | None:
    """Why this node could not run a learner, if it could not. `files` are the images, or else the data's URIs."""
    if marker and not (marker.exists() and os.access(marker.parent, os.W_OK)):
        return f"the output folder {marker.parent} is not shared with it, or cannot be written. {USE_A_STORE}"
    try:
        for place in (place for place in files if not os.access(place, os.R_OK)):
            if not isinstance(uri := parse_place(place), Uri):
                return f"the data is not there: {place} cannot be read. {USE_A_STORE}"
            Store(uri).stamp()
        if has_gpu and recipe.hardware.gpus_per_learner:
            require_usable_gpu()
        inherited = [read_description(run) for run in recipe.parents]
        Backbone(ModelSpec(images=recipe.images, backbone=recipe.backbone), load_pretrained=not inherited)
        task_of(recipe).find_plugins()
    except UserError as error:
        return str(error)
    return None
