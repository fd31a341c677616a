"""Several learners, several nodes, and a cluster that keeps to itself."""

import os
from pathlib import Path
from unittest.mock import Mock, patch

import jsonschema
import pytest
import torch
import yaml
from ray.train.torch.config import TorchConfig
from support import ROOT, quick_recipe

from thoraxrl.agents.compute import Compute
from thoraxrl.policies.distributed import start_up
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.preflight import node_problem, plan_learners

HEAD, T4 = {"CPU": 4}, {"CPU": 16, "GPU": 4, "accelerator_type:T4": 1}


@pytest.mark.parametrize(
    ("nodes", "settings", "share"),
    [
        ([{"CPU": 2}], {"learners": 3}, (0.5, 0)),
        ([{"CPU": 64}, {"CPU": 8, "GPU": 2}], {"learners": 2}, (4, 1)),
        ([{"CPU": 64}], {"learners": 2}, (8, 0)),
        ([{"CPU": 8, "GPU": 1, "accelerator_type:M3": 1}], {"learners": 2}, (4, 0)),
        ([{"CPU": 8, "GPU": 1, "accelerator_type:M60": 1}], {}, (8, 1)),
        ([HEAD, T4], {"learners": 8, "autoscaling": True}, (4, 1)),
        ([HEAD, T4], {"learners": 8, "gpus_per_learner": 0.5}, (2, 0.5)),
    ],
)
def test_learners_get_an_equal_share(nodes, settings, share):
    planned = plan_learners(HardwareSettings(**settings), nodes)
    assert (planned.cpus_per_learner, planned.gpus_per_learner) == share


@pytest.mark.parametrize(
    ("share", "has_cuda", "backend"),
    [(1, [True, True], "nccl"), (0.5, [True, True], "gloo"), (1, [True, False], "gloo"), (0, [True, True], "gloo")],
)
def test_only_learners_with_a_cuda_device_each_meet_through_nccl(share, has_cuda, backend, monkeypatch):
    learners = Mock(get_resources_per_worker=lambda: {"GPU": share}, execute=lambda _: has_cuda)
    monkeypatch.setattr(start_up, "_on_loopback", lambda: False)
    with patch.object(TorchConfig().backend_cls, "on_start") as meet:
        start_up._Backend().on_start(learners, start_up._BackendConfig())
    assert meet.call_args.args[1].backend == backend


def test_learners_on_unlike_devices_agree_on_a_precision():
    a100, t4 = (Compute(torch.device("cuda"), dtype) for dtype in (torch.bfloat16, torch.float16))
    cpu = Compute(torch.device("cpu"), torch.bfloat16)
    for learners, agreed in (([a100, t4], torch.float16), ([t4, cpu], torch.float32), ([a100, cpu], torch.bfloat16)):
        assert [each.in_step_with(learners).dtype for each in learners] == [agreed] * 2


def test_a_node_says_what_it_lacks(few, tmp_path):
    recipe, marker, images = quick_recipe("classify", few), tmp_path / "marker", [str(few / "annotation.json")]
    assert "is not shared" in node_problem(recipe, images, marker)
    marker.touch()
    assert node_problem(recipe, images, marker) is None
    assert "elsewhere.png cannot be read" in node_problem(recipe, ["elsewhere.png"], marker)
    on_gpu = quick_recipe("classify", few, **{"hardware.gpus_per_learner": 1})
    assert "PyTorch finds none" in node_problem(on_gpu, images, None, has_gpu=True)
    for change, cause in (
        ({"backbone.weights": "absent.bin"}, "absent.bin"),
        ({"env.id": "absent:Env"}, "cannot be imported"),
    ):
        assert cause in node_problem(quick_recipe("classify", few, **change), images, marker)


def test_the_kuberay_job_fits_kuberays_schema():
    """KUBERAY_CRD is the file ray-operator/config/crd/bases/ray.io_rayjobs.yaml of KubeRay's source."""
    if "KUBERAY_CRD" not in os.environ:
        pytest.skip("KUBERAY_CRD is not set")

    def strict(schema):
        """Kubernetes drops an unknown field in silence."""
        if not isinstance(schema, dict):
            return schema
        closed = {"additionalProperties": False} if schema.get("type") == "object" and "properties" in schema else {}
        return closed | {key: strict(value) for key, value in schema.items()}

    crd = yaml.load(Path(os.environ["KUBERAY_CRD"]).read_text(), yaml.CSafeLoader)
    schema = next(each for each in crd["spec"]["versions"] if each["name"] == "v1")["schema"]["openAPIV3Schema"]
    *_, job = yaml.safe_load_all((ROOT / "examples/rayjob.yaml").read_text())
    jsonschema.validate(job, strict(schema))
    job["spec"]["rayClusterSpec"]["authOptions"]["secret"] = "misnamed"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job, strict(schema))
