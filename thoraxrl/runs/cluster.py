"""Joining the user's Ray cluster, or starting one that listens on loopback only and contacts nothing."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
import torch
from ray.exceptions import AuthenticationError

from thoraxrl.errors import UserError
from thoraxrl.policies import ray_internals
from thoraxrl.reaper import reaped_folder
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.environment import environment_variables

QUIET_SWITCHES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off:",  # `ray start` would still post one report to say that it is disabled.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or Ray swaps 127.0.0.1 for an outward address.
}
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
CONNECT_SECONDS = 10


def cluster_address(hardware: HardwareSettings) -> str | None:
    """A submitted job belongs on the cluster that it was submitted to."""
    return hardware.address or ("auto" if JOB_VARIABLE in os.environ else None)


@contextmanager
def without_cluster() -> Iterator[None]:
    """Even with no cluster, Ray would look up this machine's outward address, and any call to it would start one."""
    with environment_variables(QUIET_SWITCHES), ray_internals.no_implicit_cluster():
        yield


@contextmanager
def quiet_environment() -> Iterator[dict[str, str]]:
    """Variables under which a new head node makes no outward request, and writes nothing in the user's home."""
    # Where Ray would put it, and as short: the paths of its sockets may hold 107 bytes.
    with reaped_folder("ray", ray_internals.temp_folder()) as home:
        # Ray has no switch for its probes of cloud metadata addresses, but skips them when it finds this file.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
        yield {**QUIET_SWITCHES, "HOME": str(home), "RAY_AUTH_TOKEN": token}


@contextmanager
def local_cluster(**options: Any) -> Iterator[None]:
    """A cluster on this machine for the length of the block. `options` go to `ray.init`."""
    own_home = {"HOME": str(Path.home())}  # Workers need it back, to find the caches.
    with quiet_environment() as variables, without_cluster(), environment_variables(variables):
        ray_internals.forget_auth_token()
        try:
            runtime_env = {"env_vars": {**own_home, "TORCH_CPP_LOG_LEVEL": "ERROR"}}
            options = {"_temp_dir": variables["HOME"], "num_gpus": torch.cuda.device_count(), **options}
            ray.init("local", include_dashboard=False, logging_level=logging.ERROR, runtime_env=runtime_env, **options)
            os.environ.update(own_home)
            yield
        finally:
            ray.shutdown()
            ray_internals.forget_auth_token()


@contextmanager
def connected(hardware: HardwareSettings, out: Path | None = None) -> Iterator[None]:
    if out and JOB_VARIABLE in os.environ and "working_dir_files" in out.resolve().parts:
        raise UserError(
            f"{out} is in the job's copy of the working directory, which Ray deletes when the job ends. "
            "Give --out an absolute path, or a URI such as s3://bucket/run."
        )
    with ExitStack() as stack:
        if ray.is_initialized():
            pass
        elif address := cluster_address(hardware):
            _join(address)
            stack.callback(ray.shutdown)
        else:
            stack.enter_context(local_cluster())
        yield


def _join(address: str) -> None:
    if "://" in address:
        raise UserError(
            f"--address takes the head node's host:port or 'auto', and got {address}. "
            "To reach a cluster through its dashboard, use `ray job submit`."
        )
    try:
        # Given an address where nothing listens, ray.init keeps trying for many minutes.
        found = ray_internals.running_cluster_address() if address == "auto" else address
        host, _, port = (found or "").rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        ray.init(found, logging_level=logging.ERROR)
    except AuthenticationError:
        raise UserError(f"The Ray cluster at {address} wants its token. Set RAY_AUTH_TOKEN to it.") from None
    except (OSError, ValueError, OverflowError, RuntimeError) as error:
        raise UserError(f"No Ray cluster can be joined at {address}: {error}") from None
