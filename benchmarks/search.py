"""Eight trials of `reward-weights`, against eight `train` commands that keep every core busy.

Both use the `cpu` preset on 128 studies, whose features are cached.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.measure import Job, Setting
from thoraxrl.search.space import read_search

SEARCH, TRIALS, STUDIES = "reward-weights", 8, 128


def _run(setting: Setting, threads: int, command: list[str], changes: dict[str, object]) -> None:
    settings = {"data.limit": STUDIES, "hardware.precision": setting.precision, **changes}
    options = ["--preset=cpu", *(f"--set={key}={value}" for key, value in settings.items())]
    options.append(f"--out={tempfile.mkdtemp(dir=setting.scratch)}")
    arguments = [sys.executable, "-m", "thoraxrl", *command, setting.data / "report", *options]
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    if (ended := subprocess.run(arguments, env=variables, capture_output=True, text=True)).returncode:
        raise RuntimeError(ended.stderr)


def our_search(setting: Setting) -> Job:
    shortest = {"cross_entropy.epochs": 1, "policy_gradient.epochs": 0}
    return Job(
        lambda: _run(setting, 1, ["tune", f"--trials={TRIALS}", SEARCH], {}),
        warm_up=lambda: _run(setting, setting.threads, ["train", "report"], shortest),
    )


def separate_runs(setting: Setting) -> Job:
    random, space = np.random.default_rng(0), read_search(SEARCH, {}).dimensions
    points = [{key: random.uniform(*each.bounds) for key, each in space.items()} for _ in range(TRIALS)]

    def run() -> None:
        with ThreadPoolExecutor(setting.threads) as pool:
            list(pool.map(lambda point: _run(setting, 1, ["train", "report"], point), points))

    return Job(run, warm_up=lambda: None)
