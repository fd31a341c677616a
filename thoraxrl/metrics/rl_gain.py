"""What the RL stage added: each score before it and after it, on the same resamples of the patients."""

from typing import Any

from thoraxrl.metrics.bootstrap import Estimates, overall, paired, value


def rl_gain(before: Estimates, after: Estimates) -> dict[str, Any]:
    gains = paired(after, before)
    return {
        name: {"before": value(before[name]), "after": value(after[name]), **gains[name]} for name in overall(after)
    }
