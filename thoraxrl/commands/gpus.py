"""Asking for GPUs only when a recipe needs the answer, since torch and Ray take seconds to import."""

from thoraxrl.recipes.settings import HardwareSettings


def can_have_gpus(hardware: HardwareSettings, in_trials: bool = False) -> bool:
    from thoraxrl.runs import supply

    return supply.can_have_gpus(hardware, in_trials)
