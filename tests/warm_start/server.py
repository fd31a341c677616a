"""Imports torch, Ray and thoraxrl once, then forks to run each script that `sitecustomize.py` sends.

The tests start about fifty such processes, and each would spend longer on its imports than on its work.
"""

import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

SLOW = (
    *("thoraxrl.cli.main", "thoraxrl.runs.loop", "thoraxrl.search.tuner", "thoraxrl.html.pages"),
    *("thoraxrl.policies.report.algorithm", "thoraxrl.policies.classify.algorithm", "thoraxrl.metrics.reports"),
)


def next_request(listener):
    """Returns only in a new process."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        link, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            listener.close()
            return link
        link.close()


def watch(child, link):
    """The child dies with the process that it stands in for, and that one gets its exit status."""

    def kill_when_abandoned():
        with suppress(OSError):
            link.recv(1)
            os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    try:
        link.send(b"%d" % (os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256))
    finally:
        os._exit(0)


def main(listener):
    for name in SLOW:
        importlib.import_module(name)
    gc.freeze()
    link = next_request(listener)
    request, streams, _, _ = socket.recv_fds(link, 2**20, 3)
    if child := os.fork():
        watch(child, link)
    link.close()
    os.setsid()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    sys.stdout, sys.stderr = (open(number, "w", buffering=1, closefd=False) for number in (1, 2))  # noqa: SIM115
    sys.argv, variables, folder, path = json.loads(request)
    sys.path[:] = [str(Path(folder, sys.argv[0]).parent), *path]
    os.environ.clear()
    os.environ.update(variables)
    os.chdir(folder)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
