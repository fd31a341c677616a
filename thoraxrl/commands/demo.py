"""`thoraxrl demo`."""

from itertools import count
from pathlib import Path
from typing import Any

from thoraxrl.commands.evaluate import evaluate
from thoraxrl.commands.load import load
from thoraxrl.commands.train import train
from thoraxrl.data.phantoms import write_phantoms
from thoraxrl.data.reading import read_dataset
from thoraxrl.files import PathLike
from thoraxrl.progress import say
from thoraxrl.registry import TASKS
from thoraxrl.storage.output_folder import OutputFolder

STUDIES, EXAMPLES = 700, 3
NOTICE = "The demo's data is synthetic: drawn phantoms, not patients. Its scores say nothing about real X-rays."


def demo(out: PathLike | None = None) -> dict[str, Any]:
    """Train and evaluate both tasks on generated phantoms. Nothing is downloaded."""
    names = (Path("thoraxrl-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    folder = OutputFolder(out or next(name for name in names if not name.exists()))
    folder.require_empty()
    say(NOTICE)
    with folder.locked():
        data = folder.path / "data"
        write_phantoms(data, STUDIES)
        result: dict[str, Any] = {"out": str(folder.path), "synthetic": True, "notice": NOTICE}
        for task in TASKS:
            train(task, data, out=folder.path / task, preset="tiny")
            result[task] = evaluate(folder.path / task, meteor_1_5=False)
    writer, classifier = load(folder.path / "report"), load(folder.path / "classify")
    result["examples"] = [
        {
            "drawn": list(study.labels or ()),
            "report": writer.predict(study.images)[0]["report"],
            "findings": classifier.predict(study.images[0])[0]["findings"],
        }
        for study in read_dataset(data).split("test")[:EXAMPLES]
    ]
    return result
