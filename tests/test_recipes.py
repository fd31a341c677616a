"""What the cpu presets add to the papers: earlier features, the survey, the probe and the finding caller."""

import numpy as np
import pytest
import torch
from support import QUICK, differing, history, last_state, quick_recipe

import thoraxrl
from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.heat_maps import sentence_maps
from thoraxrl.agents.probe import RegionalProbe, region_means
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.agents.views import Views
from thoraxrl.data.images import decode_images
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.vocabulary import Vocabulary
from thoraxrl.errors import UserError
from thoraxrl.metrics.labels import auc_per_label
from thoraxrl.policies.learner import UpdateRequest
from thoraxrl.recipes.settings import AugmentSettings
from thoraxrl.runs.config import make_recipe
from thoraxrl.runs.training_run import TrainingRun, open_algorithm
from thoraxrl.storage.model import load_model
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.tasks.augment import augment
from thoraxrl.tasks.observing import observe

OFFLINE = {"backbone.pretrained": False, "images.size": 64, "hardware.precision": "float32"}
SURVEYED = {"backbone.standardise": True, "backbone.frozen": True}


def backbone(name, **settings):
    values = {"images": {"size": 64}, "backbone": {"name": name, "pretrained": False, **settings}}
    return Backbone(ModelSpec.parse(values), True)


def learner_of(algorithm):
    return algorithm.learner_group.first(lambda learner: learner)


@pytest.mark.parametrize(
    ("name", "channels"),
    [
        ("resnet18", 256),
        ("densenet121", 1024),
        ("swin_tiny_patch4_window7_224", 384),
        ("test_vit", 64),
        ("googlenet", 832),
    ],
)
def test_dropping_a_stage_gives_its_input_and_the_grid_averages_it(name, channels):
    pixels, cut = torch.randint(256, (2, 64, 64)), backbone(name, drop_stages=1)
    fine, coarse = cut.extract(pixels), backbone(name, drop_stages=1, grid=2)
    coarse.load_state_dict(cut.state_dict())
    assert fine.shape == (2, 4, 4, channels)
    torch.testing.assert_close(coarse.extract(pixels)[:, 0, 1], fine[:, :2, 2:].mean((1, 2)))
    assert cut.fingerprint() != coarse.fingerprint()
    with pytest.raises(UserError, match=r"too few stages|out of range"):
        backbone(name, drop_stages=30)


def planted(studies, seed):
    """The first label shows in the top left corner. Nothing tells the second, and half of it is unknown."""
    random = torch.Generator().manual_seed(seed)
    features, labels = torch.randn(studies, 6, 6, 40, generator=random), torch.rand(studies, 2, generator=random) < 0.2
    features[:, :2, :2] += 0.2 * labels[:, 0, None, None, None]
    labels = labels.long()
    labels[::2, 1] = -1
    return Views(features, [1] * studies), labels


def test_the_probe_is_calibrated_for_new_studies_and_knows_places_but_not_the_order_of_views():
    probe, (seen, labels), (new, truth) = RegionalProbe(6, 6, 40, 2), planted(400, 0), planted(4000, 1)
    probe.fit(region_means(seen), labels)
    found = probe(new)[:, 0].sigmoid()
    assert auc_per_label(found[:, None].numpy(), truth[:, :1].numpy())[0] > 0.85
    assert float(truth[found > 0.5, 0].float().mean()) == pytest.approx(float(found[found > 0.5].mean()), abs=0.08)
    assert probe.studies_seen.tolist() == [400, 200]
    assert not probe(new.holding(new.data.flip(2))).allclose(probe(new), atol=0.1)
    torch.testing.assert_close(probe(Views(new.data[[0, 1]], [2])), probe(Views(new.data[[1, 0]], [2])))


def test_the_probe_keeps_near_the_prevalence_of_a_label_that_it_cannot_see():
    new, logits = planted(500, 99)[0], []
    for features, labels in (planted(400, seed) for seed in range(9)):
        (probe := RegionalProbe(6, 6, 40, 2)).fit(region_means(features), labels)
        logits.append(probe(new)[:, 1])
    assert torch.stack(logits).std(1).median() < 0.2
    assert float(torch.stack(logits).sigmoid().mean()) == pytest.approx(0.2, abs=0.03)


def test_an_inherited_probe_counts_for_as_many_studies_as_it_saw():
    probes, parts = [RegionalProbe(6, 6, 40, 2) for _ in range(3)], [planted(100, 0), planted(300, 1)]
    for probe, (features, labels) in zip(probes, parts, strict=False):
        for each in (probe, probes[2]):
            each.fit(region_means(features), labels)
    first, second, both = (probe(parts[0][0]) for probe in probes)
    torch.testing.assert_close(both, first / 4 + 3 * second / 4, atol=1e-4, rtol=1e-4)


def test_one_view_keeps_the_first_of_a_share_of_the_studies():
    views = Views(torch.arange(2.0).repeat(400)[:, None, None], [2] * 400)
    kept = augment(views, AugmentSettings(one_view=0.25), [np.random.default_rng(n) for n in range(400)])
    assert 75 < kept.counts.count(1) < 125
    assert [study.flatten().tolist() for study in kept.data.split(kept.counts)] == [[0, 1][:n] for n in kept.counts]


def test_the_survey_centres_features_and_biases_and_leaves_inherited_ones(few, many, tmp_path):
    with open_algorithm(quick_recipe("classify", few, **SURVEYED, episode_length=1)) as algorithm:
        learner = learner_of(algorithm)
        observations, infos = learner.envs.reset([key for keys in algorithm.epoch_batches() for key in keys])
        features = learner.network.backbone(observe(learner.envs, observations, learner.compute)).data
        assert features.mean(0).abs().max() < 1e-3
        assert float(features.std()) == pytest.approx(1, abs=0.05)
        prevalence = np.mean([info["targets"] for info in infos], axis=0)
        assert learner.network.team.heads[0].bias[:, 0].sigmoid().tolist() == pytest.approx(prevalence, abs=0.02)
    thoraxrl.train("classify", few, out=tmp_path, preset="tiny", set=QUICK["classify"] | SURVEYED)
    with open_algorithm(quick_recipe("classify", many, **SURVEYED, **{"init_from.run": str(tmp_path)})) as algorithm:
        assert not differing(learner_of(algorithm).network_weights(), load_model(tmp_path).network.state_dict())


def test_a_probe_is_inherited_only_with_the_features_that_it_was_fitted_to(few, tmp_path):
    settings = SURVEYED | {"classifier.probe_share": 0.5}
    thoraxrl.train("classify", few, out=tmp_path, preset="tiny", set=QUICK["classify"] | settings)
    for grid, studies in ((None, 70), (2, 35)):
        recipe = quick_recipe("classify", few, **settings, **{"init_from.run": str(tmp_path), "backbone.grid": grid})
        with open_algorithm(recipe) as algorithm:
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


def test_a_reference_teaches_only_where_it_agrees_with_the_calls(few):
    stage = {"cross_entropy_weight": 0.5, "cross_entropy_end": 0.25}
    changes = {"writer.calls_findings": True, "cross_entropy.epochs": 0, "decoding.finding_threshold": 0.5}
    with open_algorithm(quick_recipe("report", few, **changes, policy_gradient=stage)) as algorithm:
        keys = algorithm.epoch_batches()[0]
        batch = learner_of(algorithm).rollout(UpdateRequest("policy_gradient", 1, 2, keys, [None] * len(keys))).batch
    weights = torch.zeros(batch["reports"].studies, batch["reports"].tries)
    weights.view(-1)[batch["reports"].report_of_token] = batch["weights"]
    agreed = (batch["calls"] == batch["findings"]).all(1)
    assert 0 < agreed.sum() < len(agreed)
    assert weights[:, -1].tolist() == agreed.float().tolist()  # 4 samples, times 0.5, half faded


def test_the_cpu_writer_says_what_it_calls_from_one_view_too(many, tmp_path):
    shorter = {"text.max_tokens": 40, "writer.width": 64, "cross_entropy.epochs": 8, "policy_gradient.epochs": 1}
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
    settings = OFFLINE | {f"{stages[0]}.epochs": 1, f"{stages[1]}.epochs": 2, "checkpoints.every_seconds": 0}
    settings |= {"images.size": 32, "data.limit": 8} | ({"text.max_tokens": 32} if task == "report" else {})
    thoraxrl.train(task, few, out=tmp_path / "calm", preset=preset, set=settings)
    (tmp_path / "cut").mkdir()
    with open_algorithm(recipe := make_recipe(task, few, preset, set=settings)) as algorithm:
        session = TrainingRun(algorithm, RunFolder(tmp_path / "cut"), recipe)
        session.train_epoch()
        session.train_epoch()
    thoraxrl.train(task, few, out=tmp_path / "cut", resume=True)
    assert history(tmp_path / "cut") == history(tmp_path / "calm")
    assert not differing(last_state(tmp_path / "cut"), last_state(tmp_path / "calm"))
