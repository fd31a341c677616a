"""Hands a new Ray worker or command to `server.py`, which has the slow imports behind it, and waits for its status."""

import gc
import json
import os
import re
import socket
import sys

WARM = r"\S*/(default_worker\.py|thoraxrl|ray job|killer\.py|own_tuner\.py|stock_ppo\.py) "

gc.set_threshold(200_000)  # At Python's 700, collections take a third of the imports' time.
arguments = [each for each in sys.orig_argv[1:] if each != "-u"]
if (address := os.environ.get("WARM_START")) and re.match(WARM, " ".join(arguments)):
    link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    link.connect(address)
    request = [arguments, dict(os.environ), os.getcwd(), sys.path]  # noqa: PTH109
    socket.send_fds(link, [json.dumps(request).encode()], [0, 1, 2])
    os._exit(int(link.recv(8) or 1))
