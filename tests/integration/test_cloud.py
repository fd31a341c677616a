"""Clusters as the cloud has them: a head with no GPU, workers that come and go, and no shared disk.

Their GPUs are only declared, so placement is real and the learners compute on CPUs.
"""

import json
import os
import shlex
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import takewhile
from unittest.mock import patch

import psutil
import pytest
import ray
from ray.cluster_utils import Cluster
from ray.job_submission import JobSubmissionClient
from s3_server import KEY, SECRET, free_ports
from support import BIN, QUICK, ROOT, as_flags, differing, history, last_state, python_path, wait_for

import thoraxrl
from thoraxrl.errors import TrainingError, UserError
from thoraxrl.runs import config, supply
from thoraxrl.runs.preflight import replan
from thoraxrl.storage.run_folder import RunFolder


@pytest.fixture(autouse=True)
def tiny_presets(monkeypatch):
    """The seed says which preset was chosen."""
    usual = config.preset_values
    monkeypatch.setattr(config, "preset_values", lambda task, name: usual(task, "tiny") | {"seed": int(name == "gpu")})
    monkeypatch.setenv("PYTHONPATH", python_path(ROOT / "tests"))


def test_a_run_on_a_cpu_head_plans_for_the_workers_gpus_and_keeps_to_them(few, tmp_path, capsys):
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    nodes = Cluster(
        initialize_head=True, head_node_args={"num_cpus": 2, "include_dashboard": False, "_system_config": checks}
    )
    try:
        with patch.dict(os.environ, CUDA_VISIBLE_DEVICES="0"):
            nodes.add_node(num_cpus=2, num_gpus=1)
        options = {"mishap": "node", "flag": str(tmp_path / "flag"), "at": 9, "spared": nodes.head_node.node_id}
        settings = {"env": {"id": "stand_ins:Mishap", "options": options}, "checkpoints.every_seconds": 0}
        with patch("thoraxrl.runs.loop.replan", impatient_replan), pytest.raises(TrainingError, match="without GPUs"):
            thoraxrl.train(
                "classify", few, set=QUICK["classify"] | settings, out=tmp_path / "run", address=nodes.address
            )
        assert "was meant to have a GPU" in capsys.readouterr().err
        recipe = RunFolder(tmp_path / "run").read_recipe()
        assert (recipe.seed, recipe.hardware.gpus_per_learner, (tmp_path / "flag").exists()) == (1, 1, True)
        with pytest.raises(UserError, match="add --gpus-per-learner 0"):
            thoraxrl.train("classify", out=tmp_path / "run", resume=True)
    finally:
        nodes.shutdown()


def impatient_replan(recipe, planned):
    wait_for(lambda: sum(node["Alive"] for node in ray.nodes()) == 1)
    return replan(recipe, planned).model_copy(update={"wait_seconds": 2})


def own_workers(**variables):
    """An environment for a node. Forked workers would be the children of another process, and outlive it."""
    paths = {"PYTHONPATH": ROOT / "tests", "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYTHONUNBUFFERED": 1}
    return {name: str(value) for name, value in (os.environ | paths | variables).items() if name != "WARM_START"}


def kill(pids):
    """With all that they started."""
    parents = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    for each in [*parents, *(child for parent in parents for child in parent.children(recursive=True))]:
        with suppress(psutil.NoSuchProcess):
            each.kill()


@contextmanager
def head_node(*arguments, **variables):
    command = [BIN / "ray", "start", "--head", "--block", "--disable-usage-stats", *map(str, arguments)]
    options = {"env": own_workers(**variables), "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Ray signals its whole process group when a node dies.
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            said = "".join(takewhile(lambda line: "block forever" not in line, process.stdout))
            assert "Ray runtime started" in said, said
            yield
        finally:
            kill([process.pid])


@pytest.mark.slow
@pytest.mark.parametrize(("version", "gpus"), [(2, 1), (2, 0), (1, 1)])
def test_workers_that_are_scaled_to_zero_are_asked_for(few, tmp_path, version, gpus, monkeypatch):
    """Ray's own AutoscalingCluster is not used, since it ends every Ray process on the machine."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    port, kinds = free_ports(1)[0], {"ray.head.default": ({"CPU": 1}, 0), "worker": ({"CPU": 2, "GPU": gpus}, 2)}
    address = f"127.0.0.1:{port}"
    cluster = {
        "cluster_name": "fake",
        "max_workers": 2,
        "provider": {
            "type": "external",  # Under its own name, it needs a file that Ray's wheel lacks.
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
            **{"gcs_address": address, "launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID},
        },
        "available_node_types": {
            name: {"resources": resources, "node_config": {}, "min_workers": 0, "max_workers": most}
            for name, (resources, most) in kinds.items()
        },
        "head_node_type": "ray.head.default",
        "upscaling_speed": 1,
        "idle_timeout_minutes": 5,
        **{name: {} for name in ("auth", "docker", "file_mounts")},
        **{name: [] for name in ("initialization_commands", "setup_commands", "cluster_synced_files")},
        **{f"{side}_{kind}_commands": [] for side in ("head", "worker") for kind in ("setup", "start_ray")},
    }
    (file := tmp_path / "cluster.json").write_text(json.dumps(cluster))
    variables = {"AUTOSCALER_UPDATE_INTERVAL_S": 1, "RAY_FAKE_CLUSTER": 1, "CUDA_VISIBLE_DEVICES": 0}
    if version == 2:
        ids = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID)
        variables |= ids | {"RAY_enable_autoscaler_v2": 1}
    if not gpus:
        monkeypatch.setattr(supply, "IDLE_SECONDS", 5)
    head = ("--port", port, "--num-cpus=1", "--num-gpus=0", "--include-dashboard=false")
    with head_node(*head, "--autoscaling-config", file, **variables):
        settings = QUICK["classify"] | {"hardware.autoscaling": version == 1, "priors.epochs": 0, "td.epochs": 1}
        thoraxrl.train("classify", few, out=tmp_path / "run", set=settings, address=address, learners=1 + gpus)
    recipe = RunFolder(tmp_path / "run").read_recipe()
    assert (recipe.seed, recipe.hardware.gpus_per_learner) == (gpus, gpus or None)


@contextmanager
def two_nodes(folder):
    """Each has a disk of its own, and neither has the data. They end as in a power cut."""
    nodes, disks, port = Cluster(shutdown_at_exit=False), [folder / "head", folder / "worker"], free_ports(1)[0]
    try:
        for disk, role in zip(disks, ({"include_dashboard": True, "dashboard_port": port}, {}), strict=True):
            with patch.dict(os.environ, own_workers(THORAXRL_CACHE=disk), clear=True):
                nodes.add_node(num_cpus=1, dashboard_agent_listen_port=free_ports(1)[0], **role)
        yield Jobs(f"http://127.0.0.1:{port}", disks)
    finally:
        kill(each.process.pid for node in nodes.list_all_nodes() for own in node.all_processes.values() for each in own)
        nodes.shutdown()


class Jobs:
    def __init__(self, address, disks):
        self._client, self.disks = JobSubmissionClient(address), disks

    def submit(self, *arguments):
        self._job = self._client.submit_job(entrypoint=shlex.join(["thoraxrl", *arguments]))

    def log(self):
        return self._client.get_job_logs(self._job)

    def until(self, condition):
        while not condition():
            assert not self._client.get_job_status(self._job).is_terminal() or condition(), self.log()
            time.sleep(0.2)

    def finish(self):
        self.until(lambda: self._client.get_job_status(self._job) == "SUCCEEDED")
        return self.log()


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_jobs_on_nodes_that_share_only_a_bucket_outlive_their_head_and_an_outage(s3, few, tmp_path):
    data, settings = s3.put(few, "cloud/data"), QUICK["classify"] | {"td.epochs": 8, "checkpoints.every_seconds": 0}

    def job(name):
        flags = ["--preset=tiny", "--learners=2", "--resume", *as_flags(settings)]
        return "train", "classify", data, "--out", f"s3://xray/cloud/{name}", *flags

    with two_nodes(tmp_path / "first") as cluster:
        cluster.submit(*job("killed"))
        cluster.until(lambda: "model/model.json" in s3.names("cloud/killed"))
    assert len(history(s3.get("cloud/killed", tmp_path / "at-death"))) < 9

    with two_nodes(tmp_path / "second") as cluster:
        cluster.submit(*job("killed"))
        cluster.until(lambda: "Resuming after update" in cluster.log())
        s3.is_down = True
        time.sleep(60)
        s3.is_down = False
        log = cluster.finish()
        assert "does not answer. Trying again" in log
        assert KEY not in log and SECRET not in log
        assert all(list(disk.glob("stores/*/xray/cloud/data/annotation.json")) for disk in cluster.disks)
        cluster.submit(*job("calm"))
        cluster.finish()

        search = "task: classify\nscheduler: pbt\ngrace_epochs: 1\nspace: {td.learning_rate: [1e-3, 1e-9]}"
        (tmp_path / "pbt.yaml").write_text(search)
        flags = ["--preset=tiny", *as_flags(QUICK["classify"] | {"td.epochs": 3})]
        cluster.submit("tune", s3.put(tmp_path / "pbt.yaml", "pbt.yaml"), data, "--out", "s3://xray/cloud/pbt", *flags)
        assert "failed" not in cluster.finish()
    killed, calm = (s3.get(f"cloud/{name}", tmp_path / name) for name in ("killed", "calm"))
    assert not differing(last_state(killed), last_state(calm))
    assert history(killed) == history(calm)
    names = s3.names("cloud/pbt")
    assert "best.yaml" in names
    assert sum(name.endswith("/model/model.json") for name in names) == 2
    assert not [name for name in names if name.startswith(".")]
