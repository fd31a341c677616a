"""What is done before PyTorch loads, and so can only be seen in a new process."""

import os
import subprocess
import sys

import pytest

QUICK_IMPORT = """
import sys
from thoraxrl.cli.quick_import import import_timm
import_timm()
import thoraxrl.commands.predict, torch
assert not {"torch._dynamo", "scipy.optimize", "pydicom", "ray"} & sys.modules.keys()
from timm.layers import attention_flex
mask = attention_flex.create_block_mask(lambda b, h, q, k: q >= k, 1, 1, 128, 128, device="cpu")
assert isinstance(mask, attention_flex.BlockMask) and not isinstance(0, attention_flex.BlockMask)
assert torch.compiler.disable.__module__ == "torch.compiler"
"""


def fresh(script, **variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("GOMP", "OMP_WAIT"))}
    ended = subprocess.run([sys.executable, "-I", "-c", script], env=kept | variables, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended


def test_predict_leaves_the_compiler_unimported_and_still_usable():
    fresh(QUICK_IMPORT)


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU's OpenMP has this setting")
@pytest.mark.parametrize(("given", "spins"), [({}, 5000), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)])
def test_idle_threads_soon_sleep_unless_the_user_has_chosen(given, spins):
    shown = fresh("import thoraxrl, torch", OMP_DISPLAY_ENV="VERBOSE", **given).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
