"""Several learners, several nodes, and a cluster that keeps to itself."""

import pytest
from support import quick_recipe

from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.runs.preflight import node_problem, plan_learners


@pytest.mark.parametrize(
    ("nodes", "learners", "share"),
    [([{"CPU": 2}], 3, (0.5, 0)), ([{"CPU": 64}, {"CPU": 8, "GPU": 2}], 2, (4, 1)), ([{"CPU": 64}], 2, (8, 0))],
)
def test_learners_get_an_equal_share(nodes, learners, share):
    planned = plan_learners(HardwareSettings(learners=learners), nodes)
    assert (planned.cpus_per_learner, planned.gpus_per_learner) == share


def test_a_node_says_what_it_lacks(few, tmp_path):
    recipe, marker, images = quick_recipe("classify", few), tmp_path / "marker", [str(few / "annotation.json")]
    assert "is not shared" in node_problem(recipe, images, marker)
    marker.touch()
    assert node_problem(recipe, images, marker) is None
    assert "elsewhere.png cannot be read" in node_problem(recipe, ["elsewhere.png"], marker)
    for change, cause in (
        ({"backbone.weights": "absent.bin"}, "absent.bin"),
        ({"env.id": "absent:Env"}, "cannot be imported"),
    ):
        assert cause in node_problem(quick_recipe("classify", few, **change), images, marker)
