"""An algorithm: GSPO (Zheng et al., 2025), which clips each report's ratio where GRPO clips each token's."""

import torch

from thoraxrl.algorithms import Grpo, SampledTokens


class Gspo(Grpo):
    """It keeps GRPO's `advantages`. To change those, override that method: [studies, samples] in and out."""

    LENGTH_NORMALISATION = "sequence"

    def token_losses(self, tokens: SampledTokens) -> torch.Tensor:
        log_ratios, lengths = tokens.log_probabilities - tokens.old_log_probabilities, tokens.reports.bincount()
        means = log_ratios.new_zeros(len(lengths)).index_add(0, tokens.reports, log_ratios) / lengths
        ratios = means.exp()[tokens.reports]
        clipped = ratios.clamp(*self.settings.clip_range)
        return -torch.minimum(ratios * tokens.advantages, clipped * tokens.advantages)
