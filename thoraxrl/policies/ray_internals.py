"""Every use of a name that Ray keeps private, with its reason.

tests/unit/test_ray_internals.py holds each one against the installed Ray, so run it first when upgrading.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import gettempdir
from typing import Any

from ray import get_runtime_context
from ray._common.utils import get_default_system_temp_dir
from ray._private import auto_init_hook, ray_constants, services
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

DEPRECATION_LOGGER = "ray._common.deprecation"
"""RLlib warns there of a deprecated call that it makes itself whenever it builds an RLModule."""


@contextmanager
def no_implicit_cluster() -> Iterator[None]:
    """Stops Ray from starting a cluster unasked, and from looking up this machine's outward address.

    Both have environment variables, but Ray reads them when it is imported, which a user's script may do first.
    """
    with _replaced(auto_init_hook, "enable_auto_connect", False), _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


def forget_auth_token() -> None:
    """Ray keeps the first token that it reads, and each of our clusters has a new one."""
    AuthenticationTokenLoader.instance().reset_cache()


def temp_folder() -> str:
    """Where Ray would put a cluster's files. On macOS the system's own folder is too long for its sockets."""
    return get_default_system_temp_dir()


def running_cluster_address() -> str | None:
    """What the address `auto` stands for. `ray.init` would keep trying a dead one for many minutes."""
    return services.canonicalize_bootstrap_address("auto")


def has_autoscaler_v2() -> bool:
    """Version 1 runs on every other cluster, whether or not it can add nodes."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    return is_autoscaler_v2(fetch_from_server=True)


def autoscaler_is_launching() -> bool:
    """Whether it is starting nodes, or trying to. No public call says so, or which kinds of node it could start."""
    from ray.autoscaler.v2.sdk import get_cluster_status
    from ray.experimental.internal_kv import _internal_kv_get

    if has_autoscaler_v2():
        status = get_cluster_status(get_runtime_context().gcs_address)
        return bool(status.pending_launches or status.pending_nodes or status.failed_launches)
    report = json.loads(_internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report") or {}
    tried = (report.get("node_availability_summary") or {}).get("node_availabilities", {}).values()
    return bool(report.get("pending_nodes") or report.get("pending_launches")) or not all(
        each["is_available"] for each in tried
    )


def registered_env_creator(name: str) -> Callable[[Any], Any] | None:
    """`ray.tune.register_env` has no public counterpart that reads."""
    from ray.tune.registry import ENV_CREATOR, _global_registry

    return _global_registry.get(ENV_CREATOR, name) if _global_registry.contains(ENV_CREATOR, name) else None


def per_learner_batch_size(config: Any) -> int | None:
    """None unless the user set it. The public property would derive one from `train_batch_size`."""
    return config._train_batch_size_per_learner


@contextmanager
def learner_backend(backend_config: Any) -> Iterator[None]:
    """A LearnerGroup has no setting for how its learners meet, and by default they open a port on every interface."""
    from ray.rllib.core.learner import learner_group

    with _replaced(learner_group, "_get_backend_config", lambda _: backend_config):
        yield


class LearnerHandles:
    """A LearnerGroup's public calls wait for every learner, also when one has failed and the rest wait for it."""

    _learner: Any = None
    _workers: Any = None
    _backend_executor: Any = None

    @property
    def local_learner(self) -> Any:
        return self._learner

    @property
    def actors(self) -> list[Any]:
        return self._workers or []

    def kill_actors(self) -> None:
        executor, self._backend_executor, self._workers = self._backend_executor, None, None
        if executor is not None:
            executor.shutdown(graceful_termination=False)


class WithoutDdp:
    """RLlib has no setting against DDP, under which a learner that ran out of memory leaves the others waiting."""

    def _make_modules_ddp_if_necessary(self) -> None:
        pass


class NoLogFolder:
    """Outside Tune, each Trainable makes an empty folder in ~/ray_results, and there is no setting against it."""

    _storage: Any

    def _setup_logdir(self) -> None:
        if self._storage:
            super()._setup_logdir()  # type: ignore[misc]
        else:
            self._logdir = gettempdir()


@contextmanager
def _replaced(module: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
