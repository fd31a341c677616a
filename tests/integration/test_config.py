import pytest

from thoraxrl.runs.config import PRESETS, make_recipe
from thoraxrl.storage.run_folder import RunFolder


@pytest.mark.parametrize("preset", [None, *PRESETS])
def test_a_runs_config_takes_nothing_from_any_preset(runs, preset):
    assert (
        make_recipe("report", None, preset, runs["report"] / "config.yaml") == RunFolder(runs["report"]).read_recipe()
    )
