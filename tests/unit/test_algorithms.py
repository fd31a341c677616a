"""The policy-gradient algorithms, and the sampler whose log-probabilities they use."""

from collections import defaultdict
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from thoraxrl.agents.writer.decoding import nucleus
from thoraxrl.algorithms import SampledTokens, kl_estimate, make_algorithm, normalise_advantages
from thoraxrl.errors import UserError
from thoraxrl.policies.report.losses import entropy_of
from thoraxrl.recipes.settings import PolicyGradientStage

STEPS = 9


def algorithm(name, **settings):
    return make_algorithm(PolicyGradientStage.parse({"algorithm": name, "samples": 3, **settings}))


def test_advantages():
    rewards = np.array([[1.0, 2.0, 6.0], [0.1, 0.1, 0.1]])
    assert algorithm("scst").advantages(rewards).tolist() == [[-5, -4], [0, 0]]
    assert algorithm("rloo").advantages(rewards).tolist() == [[-3, -1.5, 4.5], [0, 0, 0]]
    assert algorithm("grpo", scale_rewards=False, even_advantages=True).advantages(rewards)[0].tolist() == [-2, -1, 3]
    scaled = algorithm("grpo").advantages(rewards)
    assert scaled[0] == pytest.approx(np.array([-2, -1, 3]) / 7**0.5, rel=1e-4) and not scaled[1].any()
    evened = normalise_advantages(np.array([[-50.0, 50], [-1, 1], [0, 0]]))
    assert evened == pytest.approx(np.array([[-1, 1], [-1, 1], [0, 0]]), abs=0.01)


def trl_loss(loss_type, entropy_coef, log_probabilities, entropies, **inputs):
    """`GRPOTrainer`'s own loss, with the model's outputs given."""
    from trl import GRPOTrainer

    trainer = MagicMock(
        **dict.fromkeys(("use_vllm", "aux_loss_enabled", "use_adaptive_entropy"), False),
        **{"beta": 0.3, "epsilon_low": 0.2, "epsilon_high": 0.28, "loss_type": loss_type, "entropy_coef": entropy_coef},
        **{"top_entropy_quantile": 1.0, "off_policy_mask_threshold": None, "importance_sampling_level": "token"},
        **{"current_gradient_accumulation_steps": 1, "max_completion_length": STEPS},
        **{"args.delta": None, "args.steps_per_generation": 1, "args.use_bias_correction_kl": True},
        **{"accelerator.num_processes": 1, "accelerator.gather": lambda x: x, "accelerator.reduce": lambda x, **_: x},
        _entropy_bonus_enabled=bool(entropy_coef),
        _metrics=defaultdict(lambda: defaultdict(list)),
    )
    trainer._get_per_token_logps_and_entropies.return_value = log_probabilities, entropies, None
    mask = inputs["completion_mask"]
    inputs |= {"prompt_ids": mask, "prompt_mask": mask, "completion_ids": mask, "num_items_in_batch": mask.sum()}
    return GRPOTrainer._compute_loss(trainer, None, inputs), trainer._metrics["train"]


@pytest.mark.parametrize(
    ("ours", "theirs", "entropy_coef"), [("sequence", "grpo", 0), ("token", "dapo", 0.1), ("constant", "dr_grpo", 0)]
)
def test_grpo_has_trls_loss_gradient_and_logs(ours, theirs, entropy_coef):
    torch.manual_seed(0)
    logits, lengths = torch.randn(6, STEPS, 5, requires_grad=True), torch.tensor([9, 1, 4, 7, 2, 5])
    mask, advantages = torch.arange(STEPS) < lengths[:, None], torch.randn(6)
    chosen, entropies = logits.log_softmax(-1)[..., 0], entropy_of(logits.log_softmax(-1))
    old, reference = chosen.detach() + 0.3 * torch.randn(2, 6, STEPS)
    given = {"advantages": advantages, "old_per_token_logps": old, "ref_per_token_logps": reference}
    wanted, logged = trl_loss(theirs, entropy_coef, chosen, entropies, completion_mask=mask.float(), **given)

    grpo = algorithm("grpo", beta=0.3, epsilon_high=0.28, length_normalisation=ours, entropy_coef=entropy_coef)
    reports = mask.nonzero()[:, 0]
    tokens = SampledTokens(chosen[mask], old[mask], advantages[reports], reports)
    total, count = grpo.loss(tokens, kl := kl_estimate(tokens, reference[mask]), entropies[mask], lengths, STEPS)
    torch.testing.assert_close(total / count, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(x, logits, retain_graph=True) for x in (total / count, wanted)))
    assert 0 < grpo.clipped(tokens).float().mean() == pytest.approx(logged["clip_ratio/region_mean"][0])
    assert kl.mean().item() == pytest.approx(logged["kl"][0])


def test_in_its_first_update_the_clipped_loss_has_reinforces_gradient():
    chosen = torch.tensor([-0.1, -2.0, -0.7], requires_grad=True)
    tokens = SampledTokens(chosen, chosen.detach(), torch.tensor([1.0, 1, -3]), torch.tensor([0, 0, 1]))
    for name in ("grpo", "rloo"):
        assert torch.autograd.grad(algorithm(name).token_losses(tokens).sum(), chosen)[0].tolist() == [-1, -1, 3]


def test_the_nucleus_is_that_of_transformers():
    from transformers import TopPLogitsWarper

    logits = 3 * torch.randn(200, 12, generator=torch.Generator().manual_seed(0))
    logits[:, 3] = -torch.inf
    for top_p in (0.01, 0.6, 0.95):
        assert nucleus(logits, top_p).equal(TopPLogitsWarper(top_p)(None, logits))


def test_forbidden_tokens_add_nothing_to_the_entropy():
    logits = torch.tensor([0.0, 0.0, 5.0], requires_grad=True)
    entropy = entropy_of(logits.masked_fill(torch.tensor([False, False, True]), -torch.inf).log_softmax(-1))
    assert entropy.item() == pytest.approx(np.log(2))
    assert torch.autograd.grad(3 * entropy, logits)[0].tolist() == pytest.approx([0, 0, 0], abs=1e-6)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"name": "grpo", "samples": 1}, "samples of 2 or more"),
        ({"name": "rloo", "num_iterations": 2}, "cannot reuse samples"),
        ({"name": "grop"}, "Did you mean 'grpo'"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        algorithm(**settings)
