"""The `cpu` writer on a table of MIMIC-CXR's size, beside IU X-ray: time for each token, memory and the whole budget.

python -m benchmarks.mimic_size FOLDER [IU_XRAY]

The 377,000 images are links to a few hundred of IU X-ray's, and the reports are invented. FOLDER keeps the table and
its cache, about 20 GB, so that a second run is quick.
"""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from benchmarks.invented_reports import invented_reports
from benchmarks.workload import DEFAULT_DATA
from thoraxrl.data.images import decode_image
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import image_paths
from thoraxrl.data.tables import write_table
from thoraxrl.policies.algorithm import RecipeAlgorithm
from thoraxrl.runs.cluster import without_cluster
from thoraxrl.runs.config import make_recipe
from thoraxrl.runs.training_run import open_algorithm

STUDIES, IMAGES, PATIENTS, HELD_OUT, ORIGINALS = 227_000, 377_000, 65_000, 1800, 600
# Enough for the writer to end its reports, as it has learnt to when RL starts.
UPDATES = {"cross_entropy": 300, "policy_gradient": 30}


def write_studies(folder: Path, source: Path) -> None:
    folder.mkdir(parents=True)
    for number, path in enumerate(image_paths(read_dataset(source).split("train"))[:ORIGINALS]):
        Image.fromarray(decode_image(path, 224)).save(folder / f"{number}.jpg")

    def rows() -> Iterator[list[object]]:
        for study, report in enumerate(invented_reports(STUDIES)):
            part = min(study // HELD_OUT, 2)  # No picture is in two splits.
            split, patient = ("validation", "test", "train")[part], f"{part}-{study * PATIENTS // STUDIES}"
            (folder / str(study // 1000)).mkdir(exist_ok=True)
            for image in range(study * IMAGES // STUDIES, (study + 1) * IMAGES // STUDIES):
                os.link(
                    folder / f"{3 * image % ORIGINALS + part}.jpg", folder / (name := f"{study // 1000}/{image}.jpg")
                )
                yield [f"s{study}", patient, split, name, report]

    write_table(folder / "studies.csv", ("study", "patient", "split", "image", "report"), list(rows()))


class _Run:
    """One data set's, in a process of its own."""

    open = ExitStack()
    algorithm: RecipeAlgorithm
    peak_bytes = 0

    @classmethod
    def watch_memory(cls) -> None:
        """The kernel's own peak counts the image cache's pages too."""
        while True:
            memory = psutil.Process().memory_info()
            cls.peak_bytes = max(cls.peak_bytes, memory.rss - memory.shared)
            time.sleep(0.1)

    @classmethod
    def start(cls, data: Path) -> str:
        threading.Thread(target=cls.watch_memory, daemon=True).start()
        started = time.perf_counter()
        cls.open.enter_context(without_cluster())
        cls.algorithm = cls.open.enter_context(open_algorithm(make_recipe("report", data, "cpu"), fits_later=True))
        cls.algorithm.get_ready()
        spec, seconds = cls.algorithm.spec, time.perf_counter() - started
        return f"{data}: {len(spec.vocabulary)} words, {len(spec.sentences)} sentences, ready in {seconds:.0f} s"

    @classmethod
    def update(cls, stage: str, number: int) -> tuple[float, int]:
        """Its seconds, and the tokens that it taught or sampled."""
        algorithm, progress = cls.algorithm, cls.algorithm.progress
        progress.stage = algorithm.recipe.STAGES.index(stage)
        progress.epoch, progress.batch = divmod(number, algorithm.updates_per_epoch(stage))
        seconds, tokens = progress.seconds, algorithm.lifetime.env_steps
        algorithm.training_step()
        return progress.seconds - seconds, algorithm.lifetime.env_steps - tokens

    @classmethod
    def summary(cls, stage: str, updates: np.ndarray) -> str:
        algorithm, started, (seconds, tokens) = cls.algorithm, time.perf_counter(), updates.mean(0)
        algorithm.evaluate()
        epoch = algorithm.updates_per_epoch(stage) * seconds + time.perf_counter() - started
        return (
            f"{stage}: {seconds:.3f} s an update, {1e6 * seconds / tokens:.0f} µs a token, "
            f"{algorithm.recipe.stage(stage).epochs * epoch / 3600:.2f} h for the stage at that rate; "
            f"{cls.peak_bytes / 1e9:.2f} GB of its own at most"
        )


def main(folder: Path, source: Path = DEFAULT_DATA) -> None:
    os.environ["THORAXRL_CACHE"] = str(folder / "cache")
    if not (table := folder / "data" / "studies.csv").exists():
        write_studies(table.parent, source)
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as large, ProcessPoolExecutor(1, spawn) as small:
        for pool, data in ((large, table), (small, source)):
            print(pool.submit(_Run.start, data).result(), flush=True)
        for stage, count in UPDATES.items():  # They take turns, so that a busy spell slows both.
            turns = [[pool.submit(_Run.update, stage, n).result() for pool in (large, small)] for n in range(count)]
            for pool, updates in zip((large, small), np.swapaxes(turns[count // 6 :], 0, 1), strict=True):
                print(pool.submit(_Run.summary, stage, updates).result(), flush=True)


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
