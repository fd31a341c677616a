import zipfile

import pytest


@pytest.mark.xdist_group("learnt")
def test_the_demo_runs_from_a_built_wheel_outside_the_checkout(demo):
    assert "synthetic" in demo.said
    assert demo.result["classify"]["metrics"]["mean_auc"] > 0.9
    assert demo.result["report"]["metrics"]["bleu_4"] > 0.85
    assert "thoraxrl/tune_configs/epsilon.yaml" in zipfile.ZipFile(next(demo.folder.glob("dist/*.whl"))).namelist()
