"""The papers' experiments, and the capabilities behind them."""

import shutil

import layouts
import numpy as np
import pytest
import timm
import torch
from support import QUICK, differing, quick_recipe

import thoraxrl
from thoraxrl.agents.views import Views
from thoraxrl.data.reading import read_dataset
from thoraxrl.data.settings import DataSettings
from thoraxrl.errors import UserError
from thoraxrl.metrics.few_shot import draw_episode, episode_accuracy
from thoraxrl.policies.model_files import load_model
from thoraxrl.runs.cluster import local_cluster
from thoraxrl.runs.config import make_recipe
from thoraxrl.runs.search.folder import SearchFolder
from thoraxrl.runs.search.plan import Plan
from thoraxrl.runs.search.space import read_search, shipped_searches
from thoraxrl.runs.session import running

SHORT = {
    "report": QUICK["report"] | {"cross_entropy.epochs": 1, "text.max_tokens": 12},
    "classify": QUICK["classify"] | {"td.epochs": 1},
}


@pytest.fixture(scope="module")
def nih(tmp_path_factory):
    return layouts.nih(tmp_path_factory.mktemp("nih"))


def network_of(algorithm):
    return algorithm.learners.first(lambda learner: learner.network)


@pytest.mark.xdist_group("experiments")
class TestEveryFile:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def own_cluster(cls, tmp_path_factory):
        # The Java METEOR would add ten seconds to each trial.
        (java := tmp_path_factory.mktemp("bin") / "java").write_text("#!/bin/sh\nexit 1")
        java.chmod(0o755)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(java.parent), prepend=":")
            with local_cluster(num_cpus=1):
                yield

    @pytest.mark.parametrize("name", shipped_searches())
    def test_it_runs_to_a_table_and_a_plot(self, cli, name, few, nih, tmp_path):
        search = read_search(name)
        inputs = (
            {"xray": layouts.chexpert(tmp_path / "xray"), "natural": layouts.voc(tmp_path / "voc")}
            if "prior" in name
            else {}
        )
        trials = {"prior-transfer": 3, "report-rl-vs-scst": 2}.get(name, 1)
        settings = {key: value for key, value in SHORT[search.task].items() if key not in search.set}
        data = few if search.task == "report" else nih
        result = thoraxrl.tune(
            name, data, out=tmp_path / "out", preset="tiny", set=settings, trials=trials, seeds=1, inputs=inputs
        )
        assert ([row["status"] for row in result["points"]], result["errors"]) == (["finished"] * trials, [])
        assert all((tmp_path / "out" / file).stat().st_size for file in ("results.csv", "results.png", "report.html"))
        figures = {name: each for row in result["points"] for name, each in row["figures"].items()}
        wanted = {
            "test": ["bleu_4" if search.task == "report" else "mean_auc"],
            "few_shot": ["1-shot cosine"],
            "old_and_new": ["new after 1", "old after 3"],
        }
        assert all(figures[figure]["mean"] is not None for kind in search.measure for figure in wanted.get(kind, ()))
        assert any(tmp_path.glob("out/trials/*/attention.png")) == ("attention" in search.measure)
        if name == "agent-ablation":
            assert figures["mean_auc"]["paper"] == 0.866


@pytest.mark.parametrize(
    "name",
    sorted(
        shipped_searches().keys()
        - {"report-backbones", "few-shot", "prior-transfer", "reward-weights", "classifier-recipe"}
    ),
)
def test_each_switch_changes_the_network_or_the_loss(name, few, tmp_path):
    search = read_search(name)
    base = quick_recipe(search.task, few, **SHORT[search.task] | search.set)
    plan, outcomes = Plan(search, base, SearchFolder(tmp_path), base.hardware), []
    for point in search.points():
        recipe = plan.recipes(point, 0)[-1]
        with running(recipe.model_copy(update={"init_from": base.init_from})) as algorithm:
            while not algorithm.finished:
                result = algorithm.train()
        outcomes.append(result["train"]["loss"])
    assert len(set(outcomes)) == len(outcomes) > 1


@pytest.mark.parametrize(
    "variant", read_search("report-backbones").variants.values(), ids=lambda v: v.set["backbone.name"]
)
def test_every_backbone_takes_a_step(variant, few):
    name = variant.set["backbone.name"]
    assert name == "googlenet" or timm.get_pretrained_cfg(name).has_weights
    changes = {"backbone.name": name, "backbone.options": {}, "images.size": 64, "cross_entropy.batch_size": 1}
    with running(quick_recipe("report", few, **changes)) as algorithm:
        first = next(network_of(algorithm).backbone.parameters())
        before = first.clone()
        algorithm.training_step()
        assert not first.equal(before)


@pytest.mark.parametrize(
    ("task", "stages"), [("report", ("cross_entropy", "policy_gradient")), ("classify", ("priors", "td"))]
)
def test_the_paper_presets_take_steps_at_full_size(few, task, stages):
    changes = {"backbone.pretrained": False, "text.min_count" if task == "report" else "episode_length": 1}
    recipe = make_recipe(task, few, "paper", set=changes | {f"{stage}.batch_size": 1 for stage in stages})
    assert (recipe.backbone.name[:8], recipe.images.size) == {
        "report": ("swin_bas", 224),
        "classify": ("resnet50", 512),
    }[task]
    with running(recipe) as algorithm:
        for stage in range(2):
            algorithm.progress.stage, algorithm.progress.epoch_sums = stage, {}
            algorithm.training_step()
            assert algorithm.progress.epoch_sums["loss"] != 0


def test_init_from_matches_labels_and_priors_by_name(runs, nih, capsys):
    changes = {
        "init_from.run": str(runs["classify"]),
        "classifier.priors": ["visual", "semantic"],
        "classifier.layers": 3,
    }
    old = load_model(runs["classify"]).network
    with running(quick_recipe("classify", nih, **changes)) as algorithm:
        new, account = network_of(algorithm), " ".join(algorithm.learners.first(lambda own: own.policy.inheritance))
        views = Views(torch.randint(256, (2, 32, 32)), [1, 1])
        columns = [new.blueprint.labels.index(label) for label in old.blueprint.labels]
        torch.testing.assert_close(new.eval()(views).logits[:, [2, 1]][..., columns], old(views).logits[:, 1:])
    assert "Partly carried over: diagnostic." in account
    assert "4 of 14 were matched by name. New: Atelectasis" in account


def test_rl_only_fine_tuning_takes_the_network_of_the_earlier_run(cli, runs, own, tmp_path):
    (own / "annotation.json").write_text((own / "annotation.json").read_text().replace("costophrenic", "basal"))
    flags = ["--set=cross_entropy.epochs=0", "--set=policy_gradient={epochs: 1, learning_rate: 1e-12}"]
    account = cli("train", "report", own, "--out", tmp_path / "run", "--init-from", runs["report"], *flags).err
    assert "New: basal." in account
    assert "Dropped: costophrenic." in account
    old, new = load_model(runs["report"]).network, load_model(tmp_path / "run").network
    rows = [network.embedding.weight[network.blueprint.vocabulary.index("blunts")] for network in (old, new)]
    torch.testing.assert_close(*rows)
    with pytest.raises(UserError, match="no weights that fit"):
        thoraxrl.train("classify", own, out=tmp_path / "unfit", preset="tiny", init_from=runs["report"])


@pytest.mark.xdist_group("learnt")
def test_a_classifier_guides_the_writer(learnt, many, tmp_path):
    guide = shutil.copytree(learnt["classify"], tmp_path / "guide")
    settings = {"guide": str(guide), "cross_entropy.epochs": 5, "policy_gradient.epochs": 0}
    thoraxrl.train("report", many, out=tmp_path / "run", preset="tiny", set=settings)
    shutil.rmtree(guide)
    writer, classifier = load_model(tmp_path / "run").network, load_model(learnt["classify"]).network
    assert not differing(writer.guide.team.state_dict(), classifier.team.state_dict())
    assert not differing(writer.backbone.state_dict(), classifier.backbone.state_dict())
    assert thoraxrl.evaluate(tmp_path / "run")["metrics"]["finding_f1"] > 0.8
    views = Views(torch.zeros(1, 64, 64), [1])
    before = writer.look(views)[0].values
    writer.guide.team.heads[0].bias.data += 20
    assert not writer.look(views)[0].values.allclose(before)


def test_parts_shares_and_unseen_labels(nih):
    def patients(split="train", **settings):
        return {study.patient: study for study in read_dataset(nih, DataSettings(**settings)).split(split)}

    whole, young, old = patients(), patients(part=(0, 0.5)), patients(part=(0.5, 1))
    assert sorted([*young, *old]) == sorted(whole)
    assert max(study.age for study in young.values()) <= min(study.age for study in old.values())
    assert len(patients(part=(0.5, 1), replay_fraction=0.5).keys() & young.keys()) == 15
    assert patients(train_fraction=0.2).keys() < patients(train_fraction=0.6).keys() < whole.keys()
    assert patients("test", train_fraction=0.2) == patients("test") == patients("test", unseen=["mass"])
    assert whole.keys() - patients(unseen=["mass"]).keys() == {name for name, s in whole.items() if "Mass" in s.labels}


def test_few_shot_episodes_share_no_patient_and_use_both_distances():
    random, patients = np.random.default_rng(0), np.arange(120) % 50
    episode = draw_episode([np.arange(60), np.arange(60, 120)], patients, 5, random)
    assert len(set(patients[np.concatenate(episode)])) == 30
    features = np.array([[1.0, 0], [9, 1], [8, 8], [7, 8]])
    assert episode_accuracy(features, [np.array([0, 1]), np.array([2, 3])], 1) == {"euclidean": 0.5, "cosine": 1}


def test_few_shot_refuses_a_label_that_was_learnt(cli, runs, nih):
    assert "learnt 'Mass'" in cli.refusal("few-shot", runs["classify"], nih, "--label=Mass", "--label=Hernia")
    assert "10-way" in cli("few-shot", runs["classify"], nih, "--episodes=20").out


def test_the_cost_table(cli):
    small, large = cli.json("cost", "classify", "--preset=tiny", "--backbone=resnet18", "--size=112", "--size=224")
    assert large["multiply_adds"] == pytest.approx(1.82e9, rel=0.02)  # ResNet-18's published figure
    assert large["parameters"] == pytest.approx(11.3e6, rel=0.02)
    assert 4 * large["parameters"] < small["peak_bytes"] < large["peak_bytes"] < large["training_peak_bytes"]
    assert "multiply-adds" in cli("cost", "report", "--preset=cpu", "--size=64").out
