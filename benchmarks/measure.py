"""Timing one contender, in a process of its own so that its peak memory is its own."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from thoraxrl.agents.compute import Compute

LONG_SECONDS = 15


@dataclass(frozen=True)
class Setting:
    scratch: Path
    threads: int
    seconds: float
    precision: str = "auto"

    @property
    def data(self) -> Path:
        return self.scratch / "data"

    @property
    def compute(self) -> Compute:
        return Compute.choose("auto", self.precision)


class Stopwatch:
    """Adds up the time spent inside chosen methods."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def watch(self, owner: Any, *names: str, sign: int = 1) -> None:
        for name in names:
            setattr(owner, name, self._timed(getattr(owner, name), sign))

    def _timed(self, method: Callable, sign: int) -> Callable:
        def timed(*arguments: Any, **options: Any) -> Any:
            started = time.perf_counter()
            result = method(*arguments, **options)
            self.seconds += sign * (time.perf_counter() - started)
            return result

        return timed


@dataclass
class Job:
    run: Callable[[], Any]
    count_operations: bool = False
    overhead: Stopwatch = field(default_factory=Stopwatch)
    warm_up: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_bytes: int
    operations: int
    overhead: float


def measure_apart(contender: Callable[[Setting], Job], setting: Setting) -> Measured:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(_measure, contender, setting).result()


def _measure(contender: Callable[[Setting], Job], setting: Setting) -> Measured:
    """The median of three runs or more, or of fewer that are long, after one to warm up."""
    os.environ["THORAXRL_CACHE"] = str(setting.scratch / "cache")
    torch.set_num_threads(setting.threads)
    torch.manual_seed(0)
    on_gpu = setting.compute.device.type == "cuda"
    with redirect_stdout(sys.stderr):
        job = contender(setting)
        (job.warm_up or job.run)()
        times, job.overhead.seconds = [], 0
        while sum(times) < setting.seconds or (len(times) < 3 and sum(times) < LONG_SECONDS):
            started = time.perf_counter()
            job.run()
            if on_gpu:
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
        peak = (
            torch.cuda.max_memory_allocated() if on_gpu else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        )
        overhead = job.overhead.seconds / sum(times)
        with FlopCounterMode(display=False) as counter:
            if job.count_operations:
                job.run()
    return Measured(median(times), peak, counter.get_total_flops(), overhead)


def matrix_product_rate(setting: Setting) -> Job:
    size = 8192 if setting.compute.device.type == "cuda" else 2048
    matrix = torch.randn(size, size).to(setting.compute.device, setting.compute.dtype)
    return Job(lambda: matrix @ matrix, count_operations=True)
