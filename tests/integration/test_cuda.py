"""The GPU's path, on a pretend GPU. With TEST_GPUS=0 and a real one, the same tests run on that."""

from contextlib import nullcontext
from functools import partial

import pretrained
import pytest
import torch
from pretend_gpu import pretend_gpu
from stand_ins import Hungry
from support import QUICK, built, differing, history, last_state, learner_of, quick_config

import thoraxrl
from thoraxrl.agents.compute import Compute
from thoraxrl.errors import TrainingError

IS_REAL = torch.cuda.is_available()
a_gpu = nullcontext if IS_REAL else pretend_gpu
only_pretend = pytest.mark.skipif(IS_REAL, reason="it needs a GPU of a certain kind")

BRIEF = {
    "report": {"data.limit": 16, "text.max_tokens": 12, "cross_entropy.epochs": 1, "policy_gradient.samples": 2},
    "classify": {"data.limit": 16, "td.epochs": 1},
}
DECIDING = {
    "writer": {"calls_findings": True, "grounded": True, "whole_sentences": True, "memory_slots": 0},
    "backbone": {"frozen": True, "standardise": True},
    "policy_gradient.cross_entropy_weight": 0.1,
}
CASES = {
    "scst, memory, beams": ("report", {"policy_gradient.algorithm": "scst", "decoding.beams": 2}),
    "rloo, findings": ("report", DECIDING),
    "grpo, language model": (
        "report",
        {"policy_gradient": {"algorithm": "grpo", "num_iterations": 2, "top_p": 0.9}, "writer.name": "language_model"},
    ),
    "guided": ("report", {"guide": None, "policy_gradient.epochs": 0}),
    "priors, replay": ("classify", {"augment": {"kind": "jitter", "flip": True}}),
    "probe": (
        "classify",
        {
            "classifier": {"probe_share": 0.5, "q_logits": True},
            "backbone": {"standardise": True, "fine_tune_size": 32, "trained_share": 0.5},
            "augment.kind": "randaugment",
        },
    ),
}


def train(task, data, out, changes, **more):
    return thoraxrl.train(task, data, out=out, preset="tiny", set=QUICK[task] | BRIEF[task] | changes, **more)


@pytest.mark.parametrize(("task", "changes"), CASES.values(), ids=CASES)
def test_the_gpu_trains_scores_and_predicts_as_the_cpu_does(few, runs, tmp_path, task, changes, capsys):
    if "guide" in changes:
        changes = changes | {"guide": str(runs["classify"])}
    if changes.get("writer.name") == "language_model":
        changes = changes | {"writer.options.model": pretrained.language_model(tmp_path / "model")}
    image, approx = next(few.glob("images/*frontal.png")), partial(pytest.approx, rel=0.01, abs=1e-4)
    train(task, few, tmp_path / "cpu", changes | {"hardware.device": "cpu"})
    with a_gpu():
        train(task, few, tmp_path / "gpu", changes)
        assert "(cuda, float32)" in capsys.readouterr().err
        assert thoraxrl.evaluate(tmp_path / "gpu")["studies"] == 7
        (answer,) = thoraxrl.predict(tmp_path / "gpu", image, heat_maps=tmp_path / "maps")
        (on_cpu,) = thoraxrl.predict(tmp_path / "gpu", image, device="cpu")
    assert answer.get("report") == on_cpu.get("report")
    assert answer.get("probabilities", {}) == approx(on_cpu.get("probabilities", {}))
    losses = [[entry["train"]["loss"] for entry in history(tmp_path / device)] for device in ("gpu", "cpu")]
    assert losses[0] == approx(losses[1])


@only_pretend
@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: torch.ones(2)[gpu > 0],
        lambda gpu: (gpu * 2)[:1].numpy(),
        lambda gpu: torch.nn.Linear(2, 2)(gpu),
        lambda gpu: torch.nn.Linear(2, 2).to(gpu.device)(gpu.cpu()),
        lambda gpu: torch.cat([gpu.new_zeros(1), torch.arange(2)]),
    ],
)
def test_the_pretend_gpu_catches_mistakes(mistake):
    with pretend_gpu(), pytest.raises((RuntimeError, TypeError), match=r"two devices|NumPy"):
        mistake(torch.ones(2, device="cuda"))


@only_pretend
def test_each_gpu_gets_its_precision_and_one_with_no_kernels_is_refused_at_the_start(cli, few, tmp_path):
    for capability, precision in (((8, 0), "bfloat16"), ((7, 5), "float16")):
        with pretend_gpu(capability=capability):
            assert str(Compute.choose()) == f"cuda, {precision}"
    with pretend_gpu("Tesla V100", (7, 0)):
        message = cli.refusal("train", "classify", tmp_path / "not even read", "--out", tmp_path / "run")
    assert "no kernels for the Tesla V100" in message
    assert "built for CUDA 12.6" in message


@only_pretend
@pytest.mark.usefixtures("trials_in_this_process")
@pytest.mark.parametrize(("gpus", "device"), [(0, "cpu"), (1, "cuda")])
def test_a_search_measures_on_a_gpu_only_if_its_trial_has_one(few, tmp_path, gpus, device, monkeypatch):
    (file := tmp_path / "own.yaml").write_text("task: classify\nspace: {td.discount: [0.0]}\nmeasure: [test]")
    chosen, choose = set(), Compute.choose
    monkeypatch.setattr(
        Compute, "choose", lambda *given: chosen.add((compute := choose(*given)).device.type) or compute
    )
    with pretend_gpu():
        settings = QUICK["classify"] | BRIEF["classify"]
        result = thoraxrl.tune(file, few, out=tmp_path / "out", preset="tiny", set=settings, gpus_per_learner=gpus)
    assert (chosen, "mean_auc" in result["points"][0]["figures"]) == ({device}, True)


def test_loss_scaling_keeps_the_small_gradients_of_float16_and_is_checkpointed(few):
    def config(precision):
        class Faint(quick_config("classify").learner_class):
            def compute_loss_for_module(self, **arguments):
                return 1e-6 * super().compute_loss_for_module(**arguments)

        return quick_config("classify", few, **{"hardware.precision": precision}).learners(learner_class=Faint)

    def gradient(algorithm):
        algorithm.training_step()
        return learner_of(algorithm).network.team.projection[0].weight.grad.cpu()

    with a_gpu(), built(config("float32")) as exact, built(config("float16")) as half:
        wanted, start, optimiser = gradient(exact), half.to_checkpoint(), learner_of(half).optimiser
        assert (gradient(half) - wanted).norm() < 0.02 * wanted.norm()

        optimiser.scaler.update(2.0**100)
        before = half.current_weights()
        half.training_step()
        assert not differing(before, half.current_weights())
        lowered = half.to_checkpoint()
        optimiser.scaler.update(1.0)
        half.restore_checkpoint(lowered)
        assert optimiser.scaler.get_scale() == 2.0**99

        half.restore_checkpoint(start)
        optimiser.scaler.update(1.0)
        assert (gradient(half) - wanted).norm() > 0.2 * wanted.norm()


@pytest.mark.parametrize("task", QUICK)
def test_a_batch_that_does_not_fit_is_split_with_the_same_result(few, tmp_path, task, monkeypatch, capsys):
    changes = DECIDING if task == "report" else {}
    train(task, few, tmp_path / "whole", changes)
    monkeypatch.setattr("thoraxrl.policies.update.UpdateRule.augmented_views", Hungry(most=3).augmented_views)
    train(task, few, tmp_path / "split", changes)
    assert "ran out of memory, so each" in capsys.readouterr().err
    whole, split = (last_state(tmp_path / run) for run in ("whole", "split"))
    weights = [name for name in whole if name.startswith("module/")]
    torch.testing.assert_close([split[name] for name in weights], [whole[name] for name in weights], atol=1e-4, rtol=0)


def test_memory_that_no_split_can_save_is_explained(cli, few, tmp_path, monkeypatch):
    monkeypatch.setattr("thoraxrl.policies.update.UpdateRule.augmented_views", Hungry(most=0).augmented_views)
    with pytest.raises(TrainingError, match=r"ran out of memory\. Lower images\.size"):
        train("classify", few, tmp_path, {})
