"""The writer against `transformers`' VisionEncoderDecoderModel: Swin-T and a cached BERT decoder.

That library has no relational memory and no encoder layers above Swin, so ours goes without them too.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from transformers.modeling_outputs import BaseModelOutput

from benchmarks import writer
from benchmarks.measure import Job, Setting
from benchmarks.workload import updates
from benchmarks.writer import BEAMS, STUDIES, TOKENS, Baseline, as_colour
from thoraxrl.data.vocabulary import END

GROUPS, SAMPLES = 16, 5
SAME_NETWORK = {"writer.memory_slots": 0, "writer.encoder_layers": 0}
IN_GROUPS = {
    "backbone.frozen": True,
    "policy_gradient": {"batch_size": GROUPS, "samples": SAMPLES, "algorithm": "rloo"},
}


def our_rl_step(setting: Setting) -> Job:
    return writer.our_rl_step(setting, SAME_NETWORK)


def our_group_step(setting: Setting) -> Job:
    return writer.our_rl_step(setting, SAME_NETWORK | IN_GROUPS)


def our_beam(setting: Setting) -> Job:
    return writer.our_beam(setting, SAME_NETWORK)


class Transformers(Baseline):
    def __init__(self, setting: Setting, studies: int = STUDIES) -> None:
        super().__init__(setting, studies)
        transformers.logging.set_verbosity_error()
        ours = self.spec.writer
        decoder = transformers.BertConfig(
            vocab_size=len(self.spec.vocabulary),
            hidden_size=ours.width,
            num_hidden_layers=ours.decoder_layers,
            num_attention_heads=ours.heads,
            intermediate_size=ours.feed_forward,
        )
        both = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(transformers.SwinConfig(), decoder)
        self.model = transformers.VisionEncoderDecoderModel(both).to(self.device).eval()

    def encode(self) -> torch.Tensor:
        patches = self.model.encoder(as_colour(self.pixels.flatten(0, 1))).last_hidden_state
        return patches.unflatten(0, (len(self.pixels), -1)).flatten(1, 2)

    def generate(self, patches: torch.Tensor, **options: Any) -> torch.Tensor:
        encoded = BaseModelOutput(last_hidden_state=patches.detach())
        return self.model.generate(
            encoder_outputs=encoded, decoder_start_token_id=END, max_new_tokens=TOKENS, use_cache=True, **options
        )

    def nll(self, patches: torch.Tensor, sampled: torch.Tensor) -> torch.Tensor:
        torch.clear_autocast_cache()  # The weights that `generate` cast carry no gradient.
        logits = self.model(encoder_outputs=(patches,), decoder_input_ids=sampled[:, :-1], use_cache=False).logits
        return F.cross_entropy(logits.flatten(0, 1), sampled[:, 1:].flatten(), reduction="none").view(-1, TOKENS).sum(1)


def rl_step(setting: Setting) -> Job:
    work = Transformers(setting)

    def loss() -> torch.Tensor:
        patches = work.encode()
        sampled, greedy = work.generate(patches, do_sample=True, top_k=0), work.generate(patches)
        return (work.advantages(sampled[:, 1:].cpu(), greedy[:, 1:].cpu()) * work.nll(patches, sampled)).mean()

    return updates(setting, work.model, loss)


def group_step(setting: Setting) -> Job:
    work = Transformers(setting, GROUPS)
    with torch.no_grad(), setting.compute.autocast():
        cached = work.encode()

    def loss() -> torch.Tensor:
        sampled = work.generate(cached, do_sample=True, top_k=0, num_return_sequences=SAMPLES)
        tokens = sampled[:, 1:].cpu().numpy().reshape(GROUPS, SAMPLES, TOKENS)
        rewards = work.envs.play(tokens, np.full((GROUPS, SAMPLES), TOKENS)).returns
        advantages = torch.tensor(rewards - rewards.mean(1, keepdims=True), dtype=torch.float32, device=work.device)
        return (advantages.flatten() * work.nll(cached.repeat_interleave(SAMPLES, 0), sampled)).mean()

    return updates(setting, work.model, loss)


def beam(setting: Setting) -> Job:
    work = Transformers(setting)

    def search() -> None:
        with torch.no_grad(), setting.compute.autocast():
            work.generate(work.encode(), num_beams=BEAMS)

    return Job(search)
