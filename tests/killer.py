"""Kills one run again and again, resuming it each time, and prints where each kill landed.

It imports everything once and forks for each attempt, so an attempt costs its training and no more.
"""

import gc
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import thoraxrl
import thoraxrl.runs.loop
from thoraxrl.metrics.reports import score_reports

MOMENTS = ("anywhere", "anywhere", "in a checkpoint")


def newest(out):
    return max((file.name for file in out.glob("checkpoints/0*")), default="")


def being_written(out):
    return any(out.glob("checkpoints/.partial-*-*"))


def attempt(task, data, out, settings):
    if child := os.fork():
        return child
    try:
        thoraxrl.train(task, data, out=out, preset="tiny", set=settings, resume=True)
        os._exit(0)
    finally:
        os._exit(1)


def main(task, data, out, settings, kills):
    score_reports([["a"]], [["a"]])
    gc.freeze()  # Or each child would copy every page of the modules, just to scan them.
    chance, landed = random.Random(0), []
    for number in range(kills):
        before, child = newest(out), attempt(task, data, out, settings)
        deadline = time.monotonic() + 60
        if number % 4:  # The others are killed while they start, or restore.
            while newest(out) == before and time.monotonic() < deadline:
                time.sleep(0.001)
        time.sleep(chance.uniform(0, 0.15))
        while MOMENTS[number % 3] != "anywhere" and not being_written(out) and time.monotonic() < deadline:
            time.sleep(0.0002)
        os.kill(child, signal.SIGKILL)
        killed = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        landed.append({"killed": killed, "in_write": being_written(out), "checkpoint": newest(out)})
    status = os.waitstatus_to_exitcode(os.waitpid(attempt(task, data, out, settings), 0)[1])
    print(json.dumps({"status": status, "landed": landed}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], Path(sys.argv[3]), json.loads(sys.argv[4]), int(sys.argv[5]))
