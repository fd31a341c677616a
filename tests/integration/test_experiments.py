"""The papers' experiments, and the capabilities behind them."""

import json
import shutil

import layouts
import pytest
import timm
import torch
import yaml
from support import QUICK, differing, learner_of, quick_recipe

import thoraxrl
from thoraxrl.agents.views import Views
from thoraxrl.errors import UserError
from thoraxrl.runs.config import make_recipe
from thoraxrl.runs.training_run import open_algorithm
from thoraxrl.search.space import read_search, shipped_searches
from thoraxrl.settings import flatten
from thoraxrl.storage.model import load_model
from thoraxrl.storage.run_folder import RunFolder

SHORT = {
    "report": QUICK["report"] | {"cross_entropy.epochs": 1, "text.max_tokens": 12},
    "classify": QUICK["classify"] | {"td.epochs": 1, "classifier.probe_share": 0.5},
}


@pytest.mark.usefixtures("trials_in_this_process")
@pytest.mark.parametrize("name", shipped_searches())
def test_a_shipped_searchs_trials_differ_as_named_and_best_yaml_is_the_full_recipe(name, few, nih, tmp_path):
    inputs = (
        {"xray": layouts.chexpert(tmp_path / "x"), "natural": layouts.voc(tmp_path / "n")} if "prior" in name else {}
    )
    # Every point of every grid runs, but for the larger backbones, each of which takes a step below.
    trials = {"report-backbones": 2, "reward-weights": 3}.get(name)
    search, out = read_search(name, inputs, trials=trials), tmp_path / "out"
    (config := tmp_path / "own.yaml").write_text(yaml.safe_dump(SHORT[search.task]))
    data = nih if name in ("few-shot", "continual") else few
    result = thoraxrl.tune(name, data, out=out, preset="tiny", config=config, trials=trials, seeds=1, inputs=inputs)
    assert ([row["status"] for row in result["points"]], result["errors"]) == (["finished"] * len(search.points()), [])
    assert all((out / file).stat().st_size for file in ("results.csv", "results.png", "report.html"))

    def settings_at(point):
        variant = search.variants[point["variant"]].set if search.variants else {}
        return flatten({key: value for key, value in point.items() if key != "variant"} | variant)

    weights = set()
    for row in result["points"]:
        run = RunFolder(out / row["runs"][0])
        recipe, model = run.read_recipe(), json.loads((run.model / "model.json").read_text())
        assert (
            flatten(recipe.model_dump(mode="json")).items()
            >= (search.while_searching | settings_at(row["point"])).items()
        )
        stages = [stage for stage in recipe.STAGES for _ in range(recipe.stage(stage).epochs)]
        assert [entry["stage"] for entry in run.read_history()] == stages
        assert (model["chosen"]["stage"], model["chosen"]["validation"][result["metric"]]) == (stages[-1], row["mean"])
        weights.add(model["sha256"]["model.safetensors"])
    assert len(weights) == len(result["points"])

    wanted = make_recipe(search.task, data, "tiny", config, search.set | settings_at(result["best"]))
    best, free = make_recipe(search.task, config=out / "best.yaml"), {"select_by": True, "init_from": {"run"}}
    assert best.model_dump(exclude=free) == wanted.model_dump(exclude=free)

    figures = {name: each for row in result["points"] for name, each in row["figures"].items()}
    measured = {
        "test": ["bleu_4" if search.task == "report" else "mean_auc"],
        "few_shot": ["1-shot cosine"],
        "old_and_new": ["new after 1", "old after 3"],
    }
    assert all(figures[figure]["mean"] is not None for kind in search.measure for figure in measured.get(kind, ()))
    assert any(out.glob("trials/*/attention.png")) == ("attention" in search.measure)
    if name == "agent-ablation":
        assert (
            next(r for r in result["points"] if r["point"]["variant"] == "everything")["figures"]["mean_auc"]["paper"]
            == 0.866
        )
    if name == "memory-slots":
        assert {settings_at(point)["writer.memory_slots"] for point in search.points()} == set(range(7))


@pytest.mark.parametrize(
    "variant", read_search("report-backbones").variants.values(), ids=lambda v: v.set["backbone.name"]
)
def test_every_backbone_takes_a_step(variant, few):
    name = variant.set["backbone.name"]
    assert name == "googlenet" or timm.get_pretrained_cfg(name).has_weights
    options = {"depths": [1, 1, 1, 1]} if name.startswith("swin") else {}  # The paper preset's is whole, below.
    changes = {"backbone.name": name, "backbone.options": options, "images.size": 64, "cross_entropy.batch_size": 1}
    with open_algorithm(quick_recipe("report", few, **changes)) as algorithm:
        first = next(learner_of(algorithm).network.backbone.parameters())
        before = first.clone()
        algorithm.training_step()
        assert not first.equal(before)


@pytest.mark.parametrize(
    ("task", "stages"), [("report", ("cross_entropy", "policy_gradient")), ("classify", ("priors", "td"))]
)
@pytest.mark.slow
def test_the_paper_presets_take_steps_at_full_size(few, task, stages):
    changes = {"backbone.pretrained": False, "text.min_count" if task == "report" else "episode_length": 1}
    recipe = make_recipe(task, few, "paper", set=changes | {f"{stage}.batch_size": 1 for stage in stages})
    assert (recipe.backbone.name[:8], recipe.images.size) == {
        "report": ("swin_bas", 224),
        "classify": ("resnet50", 512),
    }[task]
    with open_algorithm(recipe) as algorithm:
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
    with open_algorithm(quick_recipe("classify", nih, **changes)) as algorithm:
        new, account = (
            learner_of(algorithm).network,
            " ".join(algorithm.learner_group.first(lambda own: own.policy.inheritance)),
        )
        views = Views(torch.randint(256, (2, 32, 32)), [1, 1])
        columns = [new.spec.labels.index(label) for label in old.spec.labels]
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
    rows = [network.embedding.weight[network.spec.vocabulary.index("blunts")] for network in (old, new)]
    torch.testing.assert_close(*rows)
    with pytest.raises(UserError, match="no weights that fit"):
        thoraxrl.train("classify", own, out=tmp_path / "unfit", preset="tiny", init_from=runs["report"])


@pytest.mark.xdist_group("learnt")
def test_a_classifier_guides_the_writer(learnt, tmp_path):
    guide = shutil.copytree(learnt["classify"], tmp_path / "guide")
    settings = {
        "guide": str(guide),
        "cross_entropy.epochs": 5,
        "policy_gradient.epochs": 0,
        "hardware.precision": "float32",
    }
    thoraxrl.train("report", learnt["data"], out=tmp_path / "run", preset="tiny", set=settings)
    shutil.rmtree(guide)
    writer, classifier = load_model(tmp_path / "run").network, load_model(learnt["classify"]).network
    assert not differing(writer.guide.team.state_dict(), classifier.team.state_dict())
    assert not differing(writer.backbone.state_dict(), classifier.backbone.state_dict())
    assert thoraxrl.evaluate(tmp_path / "run")["metrics"]["finding_f1"] > 0.8
    views = Views(torch.zeros(1, 64, 64), [1])
    before = writer.encode_images(views)[0].values
    writer.guide.team.heads[0].bias.data += 20
    assert not writer.encode_images(views)[0].values.allclose(before)


def test_few_shot_refuses_a_label_that_was_learnt(cli, runs, nih):
    assert "learnt 'Mass'" in cli.refusal("few-shot", runs["classify"], nih, "--label=Mass", "--label=Hernia")
    assert "10-way" in cli("few-shot", runs["classify"], nih, "--episodes=20").out


def test_the_cost_table(cli):
    small, large = cli.json("cost", "classify", "--preset=tiny", "--backbone=resnet18", "--size=112", "--size=224")
    assert large["multiply_adds"] == pytest.approx(1.82e9, rel=0.02)  # ResNet-18's published figure
    assert large["parameters"] == pytest.approx(11.3e6, rel=0.02)
    assert 4 * large["parameters"] < small["peak_bytes"] < large["peak_bytes"] < large["training_peak_bytes"]
    assert "multiply-adds" in cli("cost", "report", "--preset=cpu", "--size=64").out
