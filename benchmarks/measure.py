"""Timing contenders, each in a process of its own so that its peak memory is its own."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from thoraxrl.agents.compute import Compute

LONG = 30  # seconds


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


Contender = Callable[[Setting], Job]


def measure_in_turns(contenders: Sequence[Contender], setting: Setting) -> list[Measured]:
    """Medians of three runs or more, or of fewer that are long. They take turns, so a busy spell slows them all."""
    with ExitStack() as stack:
        pools = [stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("fork"))) for _ in contenders]
        for pool, contender in zip(pools, contenders, strict=True):
            pool.submit(_Timer.start, contender, setting).result()
        rounds: list[list[float]] = []
        while not rounds or (spent := sum(map(max, rounds))) < setting.seconds or (not rounds[2:] and spent < LONG):
            rounds.append([pool.submit(_Timer.run).result() for pool in pools])
        return [pool.submit(_Timer.end, own).result() for pool, *own in zip(pools, *rounds, strict=True)]


class _Timer:
    """What a contender's process holds between its turns."""

    job: Job
    on_gpu: bool

    @classmethod
    def start(cls, contender: Contender, setting: Setting) -> None:
        os.environ["THORAXRL_CACHE"], sys.stdout = str(setting.scratch / "cache"), sys.stderr
        torch.set_num_threads(setting.threads)
        torch.manual_seed(0)
        cls.on_gpu = setting.compute.device.type == "cuda"  # It also gives both sides our settings for malloc.
        cls.job = contender(setting)
        (cls.job.warm_up or cls.job.run)()
        cls.job.overhead.seconds = 0

    @classmethod
    def run(cls) -> float:
        started = time.perf_counter()
        cls.job.run()
        if cls.on_gpu:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    @classmethod
    def end(cls, times: list[float]) -> Measured:
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        peak, overhead = torch.cuda.max_memory_allocated() if cls.on_gpu else resident, cls.job.overhead.seconds
        with FlopCounterMode(display=False) as counter:
            if cls.job.count_operations:
                cls.job.run()
        return Measured(median(times), peak, counter.get_total_flops(), overhead / sum(times))


def matrix_product_rate(setting: Setting) -> Job:
    size = 8192 if setting.compute.device.type == "cuda" else 2048
    matrix = torch.randn(size, size).to(setting.compute.device, setting.compute.dtype)
    return Job(lambda: matrix @ matrix, count_operations=True)
