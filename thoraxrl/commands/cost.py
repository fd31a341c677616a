"""`thoraxrl cost`."""

import time
import weakref
from collections.abc import Callable, Sequence
from itertools import product
from statistics import median
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from thoraxrl.agents.compute import Compute
from thoraxrl.agents.views import Views
from thoraxrl.files import PathLike
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.runs.config import Overrides, layered, make_recipe

IMAGES, TIMINGS = 8, 3


def cost(
    task: str,
    *,
    preset: str | None = None,
    config: PathLike | None = None,
    set: Overrides | None = None,
    backbones: Sequence[str] | None = None,
    sizes: Sequence[int] | None = None,
) -> list[dict[str, Any]]:
    """What a network costs to run, for each backbone and image size. It needs no data and downloads nothing."""
    base = make_recipe(task, None, preset, config, set)
    choices = product(backbones or [base.backbone.name], sizes or [base.images.size])
    return [
        _cost(layered(task, base.model_dump(), {"backbone.name": name, "images.size": size})) for name, size in choices
    ]


def _cost(recipe: Recipe) -> dict[str, Any]:
    compute, size = Compute.choose(recipe.hardware.device, recipe.hardware.precision), recipe.images.size
    workload = definition(recipe.task).workload(recipe)
    network = workload.network.to(compute.device).eval()
    views = Views(torch.randint(256, (IMAGES, size, size), dtype=torch.uint8, device=compute.device), [1] * IMAGES)

    def answer() -> None:
        with torch.no_grad(), compute.autocast():
            workload.infer(views)

    def learn() -> None:
        with compute.autocast():
            outputs = workload.training_outputs(views)
        outputs.sum().backward()

    trainable = [weight for weight in network.parameters() if weight.requires_grad]
    network.requires_grad_(False)  # The counter fails on a module whose input is a trainable weight.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:  # It cannot see into fused attention.
        answer()
    for weight in trainable:
        weight.requires_grad_()
    weights = sum(weight.nbytes for weight in network.parameters())
    trained = sum(weight.nbytes for weight in trainable)
    return {
        "backbone": recipe.backbone.name,
        "size": size,
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "multiply_adds": counter.get_total_flops() // (2 * IMAGES),
        "seconds_per_image": median(_seconds(answer) for _ in range(TIMINGS)) / IMAGES,
        "peak_bytes": weights + _peak_bytes(answer),
        "training_peak_bytes": weights + 2 * trained + _peak_bytes(learn),  # with Adam's two moments
        "compute": str(compute),
    }


def _seconds(run: Callable[[], None]) -> float:
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


class _LiveBytes(TorchDispatchMode):
    """The most memory that the tensors made inside it held at once, on any device."""

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = 0

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = operation(*arguments, **(options or {}))
        inputs, outputs = (
            {
                id(storage := leaf.untyped_storage()): storage
                for leaf in tree_leaves(side)
                if isinstance(leaf, torch.Tensor)
            }
            for side in ((arguments, options), result)
        )
        for key in outputs.keys() - inputs.keys():
            self._add(outputs[key].nbytes())
            weakref.finalize(outputs[key], self._add, -outputs[key].nbytes())
        return result

    def _add(self, size: int) -> None:
        self.live += size
        self.peak = max(self.peak, self.live)


def _peak_bytes(run: Callable[[], None]) -> int:
    tracker = _LiveBytes()
    with tracker:
        run()
    return tracker.peak
