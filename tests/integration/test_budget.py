"""A run whose time does not grow with its data, and that repeats no work."""

from unittest.mock import patch

import pytest
import yaml
from support import QUICK, differing, last_state, quick_recipe

import thoraxrl
from thoraxrl import progress
from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.probe import RegionalProbe
from thoraxrl.runs.config import make_recipe, resumed_recipe
from thoraxrl.runs.training_run import open_algorithm, open_training_run
from thoraxrl.storage.run_folder import RunFolder

PROBED = {"backbone.frozen": True, "backbone.standardise": True, "writer.calls_findings": True}


def studies_of_each_epoch(data, **stage):
    recipe = quick_recipe("report", data, cross_entropy={"batch_size": 4, **stage})
    with open_algorithm(recipe) as algorithm:
        epochs = []
        for algorithm.progress.epoch in range(recipe.cross_entropy.epochs):
            epochs.append([[key.options["study"] for key in batch] for batch in algorithm.epoch_batches()])
    return epochs


def test_short_epochs_walk_through_the_same_passes(few):
    first, second = studies_of_each_epoch(few, epochs=2)
    updates = len(first) - 1
    short = studies_of_each_epoch(few, epochs=2, updates_per_epoch=updates)
    assert updates > 1 and short == [first[:updates], [first[-1], *second[: updates - 1]]]
    assert studies_of_each_epoch(few, epochs=2, updates_per_epoch=10**6) == [first, second]


def test_resuming_short_epochs_is_exact_and_fits_nothing_again(few, tmp_path):
    stages = {
        f"{stage}.{key}": 2 for stage in ("cross_entropy", "policy_gradient") for key in ("epochs", "updates_per_epoch")
    }
    settings = QUICK["report"] | PROBED | stages | {"cross_entropy.batch_size": 4}
    thoraxrl.train("report", few, out=tmp_path / "whole", preset="tiny", set=settings)
    assert RunFolder(tmp_path / "whole").read_history()[1]["updates"] == 4
    recipe = make_recipe("report", few, "tiny", set=settings)
    (tmp_path / "cut").mkdir()
    with open_training_run(RunFolder(tmp_path / "cut"), recipe, recipe) as training:
        training.train_epoch()
        training.algorithm.training_step()
        training.save()
    with patch.object(RegionalProbe, "fit", side_effect=AssertionError):
        thoraxrl.train("report", few, out=tmp_path / "cut", resume=True)
    assert not differing(last_state(tmp_path / "whole"), last_state(tmp_path / "cut"))


def test_an_algorithm_that_was_to_be_restored_and_is_trained_instead_fits_first(few):
    with open_algorithm(quick_recipe("report", few, **PROBED), fits_later=True) as algorithm:
        probe = algorithm.get_module().network.probe
        assert not probe.studies_seen.any()
        algorithm.training_step()
        assert probe.studies_seen.all()


def test_a_preset_does_not_bring_a_later_setting_into_an_earlier_run():
    stored = yaml.safe_load(yaml.safe_dump(make_recipe("report", None, "cpu").model_dump(mode="json")))
    assert stored["cross_entropy"].pop("updates_per_epoch")
    saved = type(make_recipe("report", None, "cpu")).parse(stored)
    assert resumed_recipe(saved, "cpu", None, {}) == saved


def test_prepared_features_spare_training_the_backbone(few, tmp_path, monkeypatch):
    monkeypatch.setenv("THORAXRL_CACHE", str(tmp_path / "cache"))
    settings, extract = QUICK["report"] | PROBED, Backbone.extract
    prepared = thoraxrl.prepare(few, task="report", preset="tiny", set=settings, features=True)
    assert prepared["features"] == ["train", "validation"]
    with patch.object(Backbone, "extract", autospec=True, side_effect=extract) as seen:
        thoraxrl.train("report", few, out=tmp_path / "run", preset="tiny", set=settings)
    assert not any(call.args[1].any() for call in seen.call_args_list)  # Only the blank that gives the shape.
    with pytest.raises(thoraxrl.UserError, match=r"backbone\.frozen"):
        thoraxrl.prepare(few, task="report", preset="tiny", features=True)


def test_the_time_left_counts_the_stage_to_come(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr(progress.console, "get_time", lambda: now[0])
    with progress.progress_bar("first", 100, after=3500) as advance:
        for now[0] in range(1, 12):
            advance()
    assert capsys.readouterr().err == "first: 11/100, 0:59:49 left\n"
