"""What the cpu presets add to the papers: earlier features, standardising, the probe and the finding classifier."""

import numpy as np
import pytest
import torch

from thoraxrl.agents.backbones.backbone import Backbone
from thoraxrl.agents.probe import FOLDS, RegionalProbe, region_means
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.agents.views import Views
from thoraxrl.errors import UserError
from thoraxrl.metrics.labels import auc_per_label
from thoraxrl.recipes.settings import AugmentSettings
from thoraxrl.tasks.augment import augment


def backbone(name, **settings):
    values = {"images": {"size": 64}, "backbone": {"name": name, "pretrained": False, **settings}}
    return Backbone(ModelSpec.parse(values), True)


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


def dealt(labels):
    return torch.arange(len(labels)) // 2 % FOLDS


def test_a_held_out_study_is_read_as_if_it_were_new():
    probe, (seen, labels), (new, truth) = RegionalProbe(6, 6, 40, 2, True), planted(400, 0), planted(4000, 1)
    probe.fit(region_means(seen), labels, dealt(labels))
    pairs = (probe(seen), labels), (probe.held_out(seen, dealt(labels)), labels), (probe(new), truth)
    fitted, held_out, fresh = (auc_per_label(logits.numpy(), own.numpy())[0] for logits, own in pairs)
    assert held_out == pytest.approx(fresh, abs=0.04)
    assert fitted > fresh + 0.06


def test_the_probe_is_calibrated_for_new_studies_and_knows_places_but_not_the_order_of_views():
    probe, (seen, labels), (new, truth) = RegionalProbe(6, 6, 40, 2), planted(400, 0), planted(4000, 1)
    probe.fit(region_means(seen), labels, dealt(labels))
    found = probe(new)[:, 0].sigmoid()
    assert auc_per_label(found[:, None].numpy(), truth[:, :1].numpy())[0] > 0.85
    assert float(truth[found > 0.5, 0].float().mean()) == pytest.approx(float(found[found > 0.5].mean()), abs=0.08)
    assert probe.studies_seen.tolist() == [400, 200]
    assert not probe(new.holding(new.data.flip(2))).allclose(probe(new), atol=0.1)
    torch.testing.assert_close(probe(Views(new.data[[0, 1]], [2])), probe(Views(new.data[[1, 0]], [2])))


def test_the_probe_keeps_near_the_prevalence_of_a_label_that_it_cannot_see():
    new, logits = planted(500, 99)[0], []
    for features, labels in (planted(400, seed) for seed in range(9)):
        (probe := RegionalProbe(6, 6, 40, 2)).fit(region_means(features), labels, dealt(labels))
        logits.append(probe(new)[:, 1])
    assert torch.stack(logits).std(1).median() < 0.2
    assert float(torch.stack(logits).sigmoid().mean()) == pytest.approx(0.2, abs=0.03)


def test_an_inherited_probe_counts_for_as_many_studies_as_it_saw():
    probes, parts = [RegionalProbe(6, 6, 40, 2) for _ in range(3)], [planted(100, 0), planted(300, 1)]
    for probe, (features, labels) in zip(probes, parts, strict=False):
        for each in (probe, probes[2]):
            each.fit(region_means(features), labels, dealt(labels))
    first, second, both = (probe(parts[0][0]) for probe in probes)
    torch.testing.assert_close(both, first / 4 + 3 * second / 4, atol=1e-4, rtol=1e-4)


def test_one_view_keeps_the_first_of_a_share_of_the_studies():
    views = Views(torch.arange(2.0).repeat(400)[:, None, None], [2] * 400)
    kept = augment(views, AugmentSettings(one_view=0.25), [np.random.default_rng(n) for n in range(400)])
    assert 75 < kept.counts.count(1) < 125
    assert [study.flatten().tolist() for study in kept.data.split(kept.counts)] == [[0, 1][:n] for n in kept.counts]
