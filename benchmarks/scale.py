"""Start-up and memory on tables of NIH's size and MIMIC-CXR's, made of links to a few small files.

python -m benchmarks.scale FOLDER

FOLDER keeps the tables and the cache, about 3 GB, so that a second run is quick.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from thoraxrl.data.layouts.nih import LABELS
from thoraxrl.data.phantoms import draw_frontal
from thoraxrl.data.tables import write_table

SIZES, ORIGINALS = (3_770, 112_120, 377_000), 16


def write_nih(folder: Path, images: int) -> None:
    random, rows = np.random.default_rng(0), []
    for number in range(images):
        part, name = folder / f"images_{number // 10_000:03}" / "images", f"{number // 4:08}_{number % 4:03}.png"
        if number % 10_000 == 0:
            part.mkdir(parents=True)
        original = folder / f".{number % ORIGINALS}.png"
        if number < ORIGINALS:
            Image.fromarray(draw_frontal([], random)).resize((64, 64)).save(original)
        os.link(original, part / name)
        rows.append([name, LABELS[number % len(LABELS)], number // 4, 50, "F", "PA"])
    header = ("Image Index", "Finding Labels", "Patient ID", "Patient Age", "Patient Gender", "View Position")
    write_table(folder / "Data_Entry_2017.csv", header, rows)


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "thoraxrl", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def start_up(data: Path, out: Path, settings: list[str]) -> tuple[float, float]:
    """Seconds until training begins, and the gigabytes of memory that are the process's own a little later."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "thoraxrl", "train", "classify", data, "--out", out, "--resume", *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "Learners: 1" in line)
        elapsed = time.perf_counter() - started
        time.sleep(4)
        memory = psutil.Process(process.pid).memory_info()
        process.kill()
    return elapsed, (memory.rss - memory.shared) / 1e9


def main(folder: Path) -> None:
    os.environ["THORAXRL_CACHE"] = str(folder / "cache")
    settings = ["--preset=tiny", "--set=data.limit=null"]
    print(f"--help: {min(seconds('--help') for _ in range(3)):.2f} s")
    for images in SIZES:
        if not (data := folder / str(images)).exists():
            write_nih(data, images)
            seconds("prepare", data, "--task=classify", *settings)
        elapsed, memory = start_up(data, folder / f"run-{images}", settings)
        print(f"{images} images: inspect {seconds('inspect', data):.1f} s; start-up {elapsed:.1f} s; {memory:.2f} GB")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
