"""Rewards and metrics as functions, further keys of an observation, decisions within a study, and callbacks."""

import json
import sys
from types import SimpleNamespace

import layouts
import numpy as np
import pytest
import stand_ins
import torch
from pretrained import cached
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.spaces.space_utils import batch
from ray.tune.logger import JsonLoggerCallback
from support import QUICK, ROOT, history, learner_of, only, quick_recipe, train_briefly

import thoraxrl
from thoraxrl.data.reading import read_dataset
from thoraxrl.envs.batch import Key
from thoraxrl.envs.report import ReportEnv
from thoraxrl.errors import UserError
from thoraxrl.evaluation.split import predict_split
from thoraxrl.policies.update import UpdateRequest
from thoraxrl.runs.training_run import open_algorithm


@pytest.fixture(autouse=True)
def example_on_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "plugin")


def test_a_function_is_given_texts_the_id_and_the_columns_that_it_asks_for(table):
    path = table(
        8, study=list("abcdefgh"), report=["The heart is  ENLARGED."], Severity=["3", ""], sex=["F"], ward=["7"]
    )
    reward = only("stand_ins:spy") | {"options": {"stand_ins:spy": {"weight": 2}}}
    env = ReportEnv(path, image_size=16, reward=reward)
    for options in env.epoch():
        _, info = env.reset(options=options)
        *_, (_, earned, _, _, last) = (env.step(token) for token in info["target"] if token >= 0)
        seen = stand_ins.spy.seen
        assert (seen["completions"], seen["references"]) == (["The heart is enlarged."], ["The heart is  ENLARGED."])
        assert (seen["id"], seen["sex"], seen["kwargs"]["ward"]) == ([info["study"]], ["F"], ["7"])
        assert earned == last["reward_terms"]["stand_ins:spy"] == 6 * (info["study"] in "aceg")


def test_a_heavy_reward_loads_once_and_scores_whole_updates(few, tmp_path):
    stand_ins.Heavy.loads.clear(), stand_ins.Heavy.batches.clear()
    reward = only("stand_ins:Heavy") | {"device": "meta"}
    train_briefly("report", few, tmp_path, reward=reward, **{"policy_gradient.epochs": 1})
    assert (stand_ins.Heavy.loads, stand_ins.Heavy.batches.count(16 * 4)) == (["meta"], 2)
    assert history(tmp_path)[-1]["train"]["rewards/stand_ins:Heavy"] == pytest.approx(
        history(tmp_path)[-1]["train"]["reward"]
    )


def test_the_embedding_reward_prefers_a_paraphrase():
    from thoraxrl_example.similarity import Similarity

    score = Similarity("cpu", cached("sentence-transformers/all-MiniLM-L6-v2"), batch=2)
    reference = "The heart is enlarged."
    same, reworded, other = score([reference, "Enlargement of the heart.", "A rib is broken."], [reference] * 3)
    assert same == pytest.approx(1) and reworded > other + 0.3
    assert score(["A rib is broken."], [reference]) == pytest.approx([other], abs=1e-5)


def test_the_radeval_example_hands_each_side_over_by_name(monkeypatch):
    from thoraxrl_example.radeval_score import RadEvalScore

    def scorer(metrics, per_sample, show_progress):
        return lambda refs, hyps: {f"{metrics[0]}_sample_acc_all": [len(hyps[0]) / len(refs[0])] * per_sample}

    monkeypatch.setitem(sys.modules, "radeval", SimpleNamespace(RadEval=scorer))
    assert RadEvalScore()(["a"], ["abcd"]) == [0.25]


@pytest.mark.usefixtures("trials_in_this_process")
def test_a_metric_picks_the_epoch_ranks_a_search_and_gets_controls(few, tmp_path):
    metric = "stand_ins:negated_length"
    (file := tmp_path / "own.yaml").write_text(f"task: report\nmetric: {metric}\nspace: {{text.max_tokens: [32, 8]}}")
    settings = {key: value for key, value in QUICK["report"].items() if key != "text.max_tokens"}
    search = thoraxrl.tune(
        file, few, out=tmp_path / "search", preset="tiny", set=settings | {"policy_gradient.epochs": 0}
    )
    assert search["best"] == {"text.max_tokens": 8}
    for run in (tmp_path / "search").rglob("history.jsonl"):
        chosen = json.loads((run.parent / "model/model.json").read_text())["chosen"]["validation"][metric]
        assert chosen == max(entry["validation"][metric] for entry in history(run.parent))
    result = thoraxrl.evaluate(run.parent, set={"metrics": ["stand_ins:mean_length"]})
    for scores in (result["metrics"], *result["controls"].values()):
        assert scores[metric] == pytest.approx(-scores["stand_ins:mean_length"])
    assert result["intervals"][metric] and result["differences"]["constant"][metric]["interval"]


def test_further_keys_reach_the_agents_in_training_evaluation_and_prediction(few, tmp_path, capsys):
    settings = {"env.id": "stand_ins:Hinted", "backbone.frozen": True, "td": {"epochs": 8, "batch_size": 4}}
    for extras in (True, False):
        train_briefly("classify", few, tmp_path / str(extras), **settings, **{"env.extras": extras})
    read, dropped = (thoraxrl.evaluate(tmp_path / str(extras), split="train") for extras in (True, False))
    hinted = ("Cardiomegaly", "Effusion", "Mass")
    assert [read["labels"][name]["auc"] for name in hinted] == [1, 1, 1]
    assert all(dropped["labels"][name]["auc"] < 0.75 for name in hinted)
    assert read["controls"]["shuffled"]["mean_auc"] == pytest.approx(read["metrics"]["mean_auc"], abs=0.01)

    model, blank = thoraxrl.load(tmp_path / "True"), np.zeros((32, 32), np.uint8)
    low, high = {"pressure": 120, "ward": [1, 0], "note": "no mass"}, {"pressure": 129, "ward": [0, 1], "note": "mass"}
    before = model.predict(blank, any_image=True, context=low)[0]["probabilities"]
    for label, (name, value) in zip(hinted, high.items(), strict=True):
        after = model.predict(blank, any_image=True, context=low | {name: value})[0]["probabilities"]
        assert max(after, key=lambda each: after[each] - before[each]) == label and after[label] > before[label] + 0.1
    assert "probabilities" in model.predict(blank, tmp_path / "maps", any_image=True)[0]
    assert "also reads note, pressure, ward" in capsys.readouterr().err
    with pytest.raises(UserError, match="'ward' must be 2 numbers"):
        model.predict(blank, context={"ward": 1})


def test_the_module_takes_further_keys_in_rllibs_batches(few):
    with open_algorithm(quick_recipe("classify", few, **{"env.id": "stand_ins:Hinted"})) as algorithm:
        observations, _ = learner_of(algorithm).envs.reset([Key(0), Key(0)])
        observations[1]["ward"] = 1 - observations[1]["ward"]
        logits = algorithm.get_module().forward_inference({"obs": batch(observations)})["action_dist_inputs"]
    assert not torch.allclose(logits[0], logits[1])


@pytest.mark.slow
def test_it_pays_for_the_lateral_only_where_that_helps_and_never_with_no_discount(many, tmp_path):
    from thoraxrl_example.lateral import LateralEnv

    labels, lateral = ["Cardiomegaly", "Effusion"], [s for s in read_dataset(many).studies if len(s.images) == 2]
    rows = [[s.id, "|".join(s.images), s.split, *(int(name in s.labels) for name in labels)] for s in lateral]
    data = layouts.table(tmp_path / "two.csv", [["study", "image", "split", *labels], *rows])
    settings = {
        "env": {"id": "thoraxrl_example.lateral:LateralEnv", "options": {"obscured": 0.5, "cost": 0.2}},
        "select_by": "reward",
        "backbone": {"frozen": True, "standardise": True},
        "classifier.priors": [],
        "td": {"learning_rate": 2e-3, "exploration": "per_label", "epsilon_start": 0.5, "epsilon_min": 0.1},
    }
    asked = {}
    for discount in (0.95, 0):
        td = {"td.discount": discount, "td.epochs": 12, "td.target_every": 5}
        train_briefly("classify", data, run := tmp_path / str(discount), **settings, **td)
        asked[discount] = [record.taken[-1] for record in predict_split(run, None, "test", None, None).records]
    shown = LateralEnv(data=data, split="test", image_size=32, obscured=0.5)
    obscured = [not shown.reset(options=options)[0]["images"][0, 20:].any() for options in shown.epoch()]
    assert 5 < sum(obscured) < len(obscured) - 5
    assert np.mean(np.equal(asked[0.95], obscured)) >= 0.9 and not any(asked[0])
    result = thoraxrl.evaluate(tmp_path / "0.95")
    assert (result["decisions"], result["labels_not_in_data"]) == ({"Lateral": np.mean(asked[0.95])}, [])
    assert list(thoraxrl.predict(run, lateral[0].images[0])[0]["probabilities"]) == labels


def test_an_episode_that_has_ended_is_worth_nothing_and_not_the_lowest_reward():
    changes = {"env.id": "thoraxrl_example.spots:SpotsEnv", "classifier.q_logits": True, "td.discount": 0.9}
    with open_algorithm(quick_recipe("classify", None, **changes)) as algorithm:
        rule = learner_of(algorithm).rules["td"]
        rollout = rule.rollout(UpdateRequest("td", 0, 1, [Key(0)], [None]), priors_only=False)
        assert (rule.next_values(rollout).sigmoid() == 0.5).all()  # half way from -1 to 1


def test_callbacks_are_functions_tunes_loggers_or_rllibs(few, tmp_path):
    entries, returns = [], []

    class Returns(RLlibCallback):
        def on_train_result(self, *, result, **_):
            returns.append(result["env_runners"]["episode_return_mean"])

    arguments = {"preset": "tiny", "set": QUICK["classify"]}
    thoraxrl.train(
        "classify", few, out=tmp_path / "run", **arguments, callbacks=[entries.append, JsonLoggerCallback(), Returns]
    )
    logged = list(map(json.loads, (tmp_path / "run/logs/result.json").read_text().splitlines()))
    wanted = [entry["validation"] for entry in history(tmp_path / "run")]
    assert [each["validation"] for each in entries] == [each["validation"] for each in logged] == wanted
    assert ([each["training_iteration"] for each in logged], len(returns)) == ([1, 2, 3], 3)
    with pytest.raises(UserError, match="is no function"):
        thoraxrl.train("classify", few, out=tmp_path / "other", **arguments, callbacks=[JsonLoggerCallback])
    assert not (tmp_path / "other").exists()


def test_the_example_reader_and_the_reward_that_asks_for_a_column(cli, table, tmp_path):
    for number in range(12):
        layouts.image(file := tmp_path / f"sidecars/p{number // 2}_{number}.png")
        file.with_suffix(".txt").write_text("The lungs are clear.")
    assert "passed" in cli("check", "reader", "thoraxrl_example.sidecars:SidecarReader", file.parent).out
    path = table(12, report=["The lungs are clear."], keyword=["Lungs", ""])
    assert "passed" in cli("check", "reward", "thoraxrl_example.functions:names_the_keyword", path).out


def test_each_example_plugin_is_short():
    files = list((ROOT / "examples/plugin").rglob("*.py"))
    assert len(files) > 9 and max(len(file.read_text().splitlines()) for file in files) <= 50
