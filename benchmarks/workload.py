"""The studies that every contender is given, and our Algorithm set up on them."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.measure import Job, Setting
from thoraxrl.data.phantoms import write_phantoms
from thoraxrl.data.reading import read_dataset
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.runs.cluster import without_cluster
from thoraxrl.runs.config import layered
from thoraxrl.runs.training_run import open_algorithm

DEFAULT_DATA = Path(__file__).parent.parent.parent / "shared" / "data" / "iu-xray"
REPORTS, LABELS = 2000, 14

_until_exit = ExitStack()


def write_workload(source: Path, folder: Path) -> None:
    """Two data sets from the training split of `source`: two-view studies, and single views with 14 labels."""
    if not source.exists():
        print(f"{source} is absent, so phantoms stand in. Their reports are much more alike.", file=sys.stderr)
        write_phantoms(source := folder / "phantoms", 400)
    studies = list(islice(cycle(read_dataset(source).split("train", "report")), REPORTS))
    for name, views, count in (("report", 2, REPORTS), ("classify", 1, 352)):
        entries = [
            {
                "id": number,
                "image_path": (study.images * 2)[:views],
                "report": study.report,
                "finding_labels": [f"label {number % LABELS}"],
            }
            for number, study in enumerate(studies[:count])
        ]
        (folder / name).mkdir(parents=True)
        (folder / name / "annotation.json").write_text(
            json.dumps({"train": entries[32:], "val": entries[:32], "test": []})
        )


def algorithm_for(task: str, setting: Setting, changes: dict[str, Any]) -> RecipeAlgorithm:
    """Default settings but for `changes`. Random weights take as long as pretrained ones."""
    common = {
        "data.path": str(setting.data / task),
        "backbone.pretrained": False,
        "hardware.precision": setting.precision,
    }
    _until_exit.enter_context(without_cluster())
    return _until_exit.enter_context(open_algorithm(layered(task, {}, common, changes)))


def learner_of(algorithm: RecipeAlgorithm) -> Any:
    return algorithm.learner_group.local_learner


def training_job(algorithm: RecipeAlgorithm) -> Job:
    """Overhead is all that a step does outside the learner's update, and the environments' time inside it."""

    def step() -> None:
        algorithm.progress.batch = min(algorithm.progress.batch, 1)  # Its features are cached after the warm-up.
        algorithm.training_step()

    job, learner = Job(step, count_operations=True, warm_up=lambda: [step(), step()]), learner_of(algorithm)
    job.overhead.watch(algorithm, "training_step")
    job.overhead.watch(learner, "update", sign=-1)
    job.overhead.watch(learner.envs, "reset", "step", "play", "observed")
    return job


def updates(setting: Setting, network: Any, loss: Callable[..., Any], warm_up: tuple[int, ...] = ()) -> Job:
    """A baseline's training step, with our precision and our fused optimiser. `warm_up` goes to the first `loss`."""
    optimiser = torch.optim.AdamW(network.parameters(), 5e-5, fused=True)

    def step(*arguments: int) -> None:
        optimiser.zero_grad()
        with setting.compute.autocast():
            value = loss(*arguments)
        value.backward()
        optimiser.step()

    return Job(step, warm_up=lambda: step(*warm_up))
