"""The CUDA path. Run it with TEST_GPUS=0 pytest -k test_cuda."""

import pytest
import torch
from support import QUICK, history

import thoraxrl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU, or TEST_GPUS is not set")


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.01), ("bfloat16", 0.05)])
@pytest.mark.parametrize("changes", [{"augment.kind": "jitter"}, {"backbone.frozen": True}])
@pytest.mark.parametrize("task", QUICK)
def test_the_gpu_trains_as_the_cpu_does(few, tmp_path, task, changes, precision, tolerance):
    for device, own in (("cpu", "float32"), ("cuda", precision)):
        settings = QUICK[task] | changes | {"hardware.device": device, "hardware.precision": own}
        thoraxrl.train(task, few, out=tmp_path / device, preset="tiny", set=settings)
    on_cpu, on_gpu = (history(tmp_path / device)[1]["train"]["loss"] for device in ("cpu", "cuda"))
    assert on_gpu == pytest.approx(on_cpu, rel=tolerance)
    assert thoraxrl.evaluate(tmp_path / "cuda")["studies"] == 7
