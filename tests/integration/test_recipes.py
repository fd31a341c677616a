"""What the cpu presets add to the papers: earlier features, standardising, the probe and the finding classifier."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from support import QUICK, differing, history, last_state, learner_of, quick_recipe

import thoraxrl
from thoraxrl.agents.heat_maps import sentence_maps
from thoraxrl.agents.views import Views
from thoraxrl.data.images import decode_images
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.policies.update import UpdateRequest
from thoraxrl.runs.config import make_recipe
from thoraxrl.runs.training_run import open_algorithm, open_training_run
from thoraxrl.storage.model import load_model
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.tasks.observing import observe

OFFLINE = {"backbone.pretrained": False, "images.size": 64, "hardware.precision": "float32"}
STANDARDISED = {"backbone.standardise": True, "backbone.frozen": True}


def test_statistics_centre_features_and_biases_and_leave_inherited_ones(few, many, tmp_path):
    with open_algorithm(quick_recipe("classify", few, **STANDARDISED, episode_length=1)) as algorithm:
        learner = learner_of(algorithm)
        observations, infos = learner.envs.reset([key for keys in algorithm.epoch_batches() for key in keys])
        features = learner.network.backbone(observe(learner.envs, observations, learner.compute)).data
        assert features.mean(0).abs().max() < 1e-3
        assert float(features.std()) == pytest.approx(1, abs=0.05)
        prevalence = np.mean([info["targets"] for info in infos], axis=0)
        assert learner.network.team.heads[0].bias[:, 0].sigmoid().tolist() == pytest.approx(prevalence, abs=0.02)
    thoraxrl.train("classify", few, out=tmp_path, preset="tiny", set=QUICK["classify"] | STANDARDISED)
    with open_algorithm(
        quick_recipe("classify", many, **STANDARDISED, **{"init_from.run": str(tmp_path)})
    ) as algorithm:
        assert not differing(learner_of(algorithm).network_weights(), load_model(tmp_path).network.state_dict())


def test_a_probe_is_inherited_only_with_the_features_that_it_was_fitted_to(few, tmp_path):
    settings = STANDARDISED | {"classifier.probe_share": 0.5}
    thoraxrl.train("classify", few, out=tmp_path, preset="tiny", set=QUICK["classify"] | settings)
    for grid, studies in ((None, 70), (2, 35)):
        changes = {"init_from.run": str(tmp_path), "backbone.grid": grid, "priors.epochs": 0}
        with open_algorithm(quick_recipe("classify", few, **settings, **changes)) as algorithm:
            algorithm.train()
            assert learner_of(algorithm).network.probe.studies_seen.tolist() == [studies] * 4


def test_the_probe_has_its_share_in_use_none_in_training_and_follows_a_moving_backbone(few):
    def trained(share):
        with open_algorithm(quick_recipe("classify", few, **{"classifier.probe_share": share})) as algorithm:
            before = learner_of(algorithm).network_weights()
            losses = [algorithm.train()["train"]["loss"] for _ in range(2)]
            return learner_of(algorithm).network.eval(), before, losses

    (alone, _, plain_losses), (mixed, before, losses) = trained(0), trained(0.25)
    assert losses == plain_losses
    features = mixed.backbone(Views(torch.randint(256, (2, 32, 32)), [1, 1]))
    wanted = 0.75 * alone.team(features).logits[:, 0] + 0.25 * mixed.probe(features)
    torch.testing.assert_close(mixed.team(features).logits[:, 0], wanted)
    assert not mixed.probe.weight.allclose(before["team.probe.weight"])
    assert mixed.probe.studies_seen.tolist() == [35] * 4


def test_the_agents_train_the_backbones_end_on_small_images_and_the_probe_reads_a_frozen_copy_once(few):
    changes = {"backbone": {"fine_tune_size": 16, "trained_share": 0.5}, "classifier.probe_share": 0.5}
    with open_algorithm(quick_recipe("classify", few, **changes, **{"priors.epochs": 0})) as algorithm:
        learner, sizes = learner_of(algorithm), []
        before, backbone = learner.network_weights(), learner.network.backbone
        for model in (backbone.model, backbone.frozen_copy):
            model.patch_embed.register_forward_pre_hook(lambda _, given: sizes.append(given[0].shape[-1]))
        algorithm.train()
        sizes.clear()
        algorithm.train()
        assert set(sizes) == {16}
        changed = differing(before, learner.network_weights())
        assert "backbone.model.norm.weight" in changed
        assert not [name for name in changed if "frozen_copy" in name or "patch_embed" in name]
        read = learner.network.probe.weight.unflatten(1, (-1, 2, backbone.trained_channels)).any(-1)
        assert (read[..., 0].any(), read[..., 1].all()) == (False, True)

        pixels = torch.randint(256, (2, 32, 32), dtype=torch.uint8)
        cached = backbone.eval().extract(pixels)
        backbone.cached_copy = None
        assert cached.equal(backbone.extract(pixels))


def test_a_reference_teaches_only_where_it_agrees_with_the_calls(few):
    stage = {"cross_entropy_weight": 0.5, "cross_entropy_end": 0.25}
    changes = {"writer.calls_findings": True, "cross_entropy.epochs": 0, "decoding.finding_threshold": 0.5}
    with open_algorithm(quick_recipe("report", few, **changes, policy_gradient=stage)) as algorithm:
        learner, keys = learner_of(algorithm), algorithm.epoch_batches()[0]
        rule = learner.rules["policy_gradient"]
        with patch.object(rule, "loss_of", wraps=rule.loss_of) as loss:
            next(rule.losses(UpdateRequest("policy_gradient", 1, 2, keys, [None] * len(keys))))
        weights, calls = loss.call_args.args[0].weights, loss.call_args.args[0].calls
        agreed = (calls == learner.task.reference_findings(learner.envs.reset(keys)[1], learner.network)).all(1)
    assert 0 < agreed.sum() < len(agreed)
    assert weights[:, -1].tolist() == agreed.float().tolist()  # 4 samples, times 0.5, half faded


@pytest.mark.slow
def test_the_cpu_writer_says_what_it_calls_from_one_view_too(many, tmp_path):
    shorter = {"text.max_tokens": 40, "writer.width": 64, "cross_entropy.epochs": 2, "policy_gradient.epochs": 1}
    shorter |= {"policy_gradient.samples": 2, "policy_gradient.flips": 2}
    thoraxrl.train("report", many, out=tmp_path, preset="cpu", set=OFFLINE | shorter)
    result = thoraxrl.evaluate(tmp_path)
    assert result["image_mattered"]
    assert result["metrics"]["coherent"] == 1
    assert result["labels"]["Cardiomegaly"]["f1"] > 0.8
    assert thoraxrl.evaluate(tmp_path, set={"decoding.finding_threshold": 1})["metrics"]["key_finding_f1"] < 0.1
    studies, writer = [s for s in read_dataset(many).split("test") if len(s.images) > 1], thoraxrl.load(tmp_path)
    ill = next(study for study in studies if "Cardiomegaly" in study.labels)
    words = [["the", "heart", "is", "enlarged", "."]]
    network, pixels = load_model(tmp_path).network, torch.from_numpy(decode_images(ill.images[:1], 64))
    (heat,) = sentence_maps(network, pixels, list(map(Vocabulary(network.spec.vocabulary).encode, words)))[0]
    network.output.weight.data.zero_()  # The map is the call's, whatever the decoder thinks.
    assert heat.max() == 1
    assert (sentence_maps(network, pixels, list(map(Vocabulary(network.spec.vocabulary).encode, words))) == heat).all()
    enlarged = ["enlarged" in writer.predict(study.images[0])[0]["report"] for study in studies]
    assert np.mean([said == ("Cardiomegaly" in s.labels) for said, s in zip(enlarged, studies, strict=True)]) > 0.85


@pytest.mark.parametrize(
    ("task", "stages"), [("report", ("cross_entropy", "policy_gradient")), ("classify", ("priors", "td"))]
)
@pytest.mark.parametrize("preset", ["cpu", "gpu"])
def test_a_recipe_resumes_bit_for_bit(few, tmp_path, preset, task, stages):
    settings = OFFLINE | {f"{stages[0]}.epochs": 1, f"{stages[1]}.epochs": 2}
    settings |= {"images.size": 32, "data.limit": 8}
    settings |= {"text.max_tokens": 32, "writer.width": 64} if task == "report" else {}
    thoraxrl.train(task, few, out=tmp_path / "calm", preset=preset, set=settings)
    (tmp_path / "cut").mkdir()
    recipe = make_recipe(task, few, preset, set=settings)
    with open_training_run(RunFolder(tmp_path / "cut"), recipe, recipe) as training:
        training.train_epoch()
        training.train_epoch()
        training.save()
    thoraxrl.train(task, few, out=tmp_path / "cut", resume=True)
    assert history(tmp_path / "cut") == history(tmp_path / "calm")
    assert not differing(last_state(tmp_path / "cut"), last_state(tmp_path / "calm"))
