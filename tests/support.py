"""What several test files share."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent

SMALL = {
    "images.size": 32,
    "hardware.precision": "float32",
    "backbone.name": "swin_tiny_patch4_window7_224",
    "backbone.options": {
        "patch_size": 8,
        "embed_dim": 32,
        "depths": [1, 1],
        "num_heads": [2, 4],
        "window_size": 4,
        "drop_path_rate": 0,
    },
}
QUICK = {
    "report": {**SMALL, "text.max_tokens": 32, "cross_entropy.epochs": 2, "policy_gradient.epochs": 1},
    "classify": {**SMALL, "priors.epochs": 1, "td.epochs": 2},
}


def as_flags(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def quick_recipe(task, data, **changes):
    from thoraxrl.runs.config import make_recipe

    return make_recipe(task, data, "tiny", set=QUICK[task] | changes)


def quick_config(task, data=None, **changes):
    from thoraxrl.registry import definition

    return definition(task).algorithm.get_default_config().with_recipe(quick_recipe(task, data, **changes))


@contextmanager
def built(config_or_algorithm):
    algorithm = getattr(config_or_algorithm, "build_algo", lambda: config_or_algorithm)()
    try:
        yield algorithm
    finally:
        algorithm.stop()


def only(term):
    """Reward settings with one term."""
    return {"weights": {"bleu_4": 0, "meteor": 0, "rouge_l": 0, term: 1}, "penalty_exponent": None}


def corpus(scores):
    """The overall values of some ReportScores."""
    return {name: each[0] for name, each in scores(np.ones((1, len(scores.counts["bleu"])))).items()}


def learner_of(algorithm):
    return algorithm.learner_group.local_learner


def train_briefly(task, data, out, **changes):
    """One epoch, of the first stage that gives a model."""
    import thoraxrl

    brief = {"cross_entropy.epochs": 1, "policy_gradient.epochs": 0}
    brief = brief if task == "report" else {"priors.epochs": 0, "td.epochs": 1}
    return thoraxrl.train(task, data, out=out, preset="tiny", set=QUICK[task] | brief | changes)


def last_state(run):
    """Every tensor of a run's newest checkpoint: weights, target network, optimiser, replay and best."""
    from safetensors.torch import load_file

    return load_file(max(Path(run, "checkpoints").glob("0*")) / "state.safetensors")


def history(run):
    entries = map(json.loads, Path(run, "history.jsonl").read_text().splitlines())
    return [{key: value for key, value in entry.items() if key != "seconds"} for entry in entries]


def differing(one, other):
    assert one.keys() == other.keys()
    return [name for name in one if not np.array_equal(one[name], other[name], equal_nan=True)]


@contextmanager
def annotation_of(folder):
    file = folder / "annotation.json"
    content = json.loads(file.read_text())
    yield content
    file.write_text(json.dumps(content))


def flipped_bit(file, at):
    content = bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def python_path(folder):
    return os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])


def shell(script, folder, timeout=900, **variables):
    environment = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    environment |= {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        ["bash", "-euo", "pipefail", "-c", script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done


def manual_commands(page):
    """Every `sh` block of a manual page, as one script."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    return "\n".join(blocks)
