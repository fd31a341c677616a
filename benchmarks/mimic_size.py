"""The `cpu` writer on a table of MIMIC-CXR's size, beside IU X-ray: time for each token, memory and the whole budget.

python -m benchmarks.mimic_size FOLDER [IU_XRAY]

The 377,000 images are links to a few hundred of IU X-ray's, and the reports are invented. FOLDER keeps the table and
its cache, about 20 GB, so that a second run is quick.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.invented_reports import invented_reports
from benchmarks.workload import DEFAULT_DATA
from thoraxrl.data.images import decode_image
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.studies import image_paths
from thoraxrl.data.tables import write_table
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


def measure(data: Path) -> None:
    started, process, hours = time.perf_counter(), psutil.Process(), 0.0
    with without_cluster(), open_algorithm(make_recipe("report", data, "cpu"), fitted=False) as algorithm:
        algorithm.get_ready()
        spec, progress = algorithm.spec, algorithm.progress
        print(f"{data}: {len(spec.vocabulary)} words, {len(spec.sentences)} sentences.")
        print(f"  start-up: {time.perf_counter() - started:.0f} s", flush=True)
        for number, (stage, updates) in enumerate(UPDATES.items()):
            progress.stage, results = number, []
            for update in range(updates):
                progress.epoch, progress.batch = divmod(update, algorithm.updates_per_epoch(stage))
                steps, seconds = algorithm.lifetime.env_steps, progress.seconds
                algorithm.training_step()
                results.append((algorithm.lifetime.env_steps - steps, progress.seconds - seconds))
            tokens, seconds = (sum(each) / len(each) for each in zip(*results[updates // 6 :], strict=True))
            validating = time.perf_counter()
            algorithm.evaluate()
            validation, memory = time.perf_counter() - validating, process.memory_info()
            epoch = algorithm.updates_per_epoch(stage) * seconds + validation
            hours += algorithm.recipe.stage(stage).epochs * epoch / 3600
            print(
                f"  {stage}: {seconds:.3f} s an update, {1e6 * seconds / tokens:.0f} µs a token; validation "
                f"{validation:.0f} s; {(memory.rss - memory.shared) / 1e9:.2f} GB of its own",
                flush=True,
            )
    print(f"  the whole budget at these rates: {hours:.2f} h", flush=True)


def main(folder: Path, source: Path = DEFAULT_DATA) -> None:
    os.environ["THORAXRL_CACHE"] = str(folder / "cache")
    if not (table := folder / "data" / "studies.csv").exists():
        write_studies(table.parent, source)
    for data in (table, source):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(measure, data).result()


if __name__ == "__main__":
    main(*(Path(each).absolute() for each in sys.argv[1:]))
