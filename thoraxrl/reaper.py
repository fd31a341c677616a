"""A temporary folder that goes, with the processes that write to it, even if its owner is killed.

A killed driver takes most of its Ray cluster with it, but not the node's two agents, nor any files. This file is also
the small program that waits for that, so it imports nothing of ours.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

POLL_SECONDS = 0.2


@contextmanager
def reaped_folder(prefix: str, parent: str | Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).absolute()
    # In a session of its own, it outlives a signal to the owner's whole process group.
    reaper = subprocess.Popen(
        [sys.executable, "-P", __file__, str(os.getpid()), folder.resolve()],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        reaper.kill()
        reaper.wait()


def _writers(folder: Path) -> Iterator[psutil.Process]:
    """Every process of a Ray node has its log open. The folder is private, so no other process writes there."""
    for process in psutil.process_iter(["open_files"]):
        files = process.info["open_files"] or ()
        if any(Path(file.path).is_relative_to(folder) and getattr(file, "mode", "w") != "r" for file in files):
            yield process


def _reap(owner: int, folder: Path) -> None:
    while os.getppid() == owner:
        time.sleep(POLL_SECONDS)
    while left := list(_writers(folder)):
        for process in left:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(POLL_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(int(sys.argv[1]), Path(sys.argv[2]))
