"""`thoraxrl cost`."""

import time
import weakref
from collections.abc import Callable, Sequence
from itertools import product
from statistics import median
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from thoraxrl.agents.compute import Compute
from thoraxrl.agents.decoding import write
from thoraxrl.agents.prefixes import Reports
from thoraxrl.agents.settings import ClassifierBlueprint, WriterBlueprint
from thoraxrl.agents.views import Views
from thoraxrl.data.vocabulary import END, SPECIAL_WORDS
from thoraxrl.files import PathLike
from thoraxrl.policies.model_files import NETWORKS
from thoraxrl.policies.recipe import Recipe, ReportRecipe
from thoraxrl.policies.report.task import guide_blueprint
from thoraxrl.runs.config import Overrides, layered, make_recipe

IMAGES, LABELS, WORDS, TIMINGS = 8, 14, 1000, 3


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
    network = _network(recipe).to(compute.device).eval()
    views = Views(torch.randint(256, (IMAGES, size, size), dtype=torch.uint8, device=compute.device), [1] * IMAGES)

    def answer() -> None:
        with torch.no_grad(), compute.autocast():
            if isinstance(recipe, ReportRecipe):
                write(network, network.look(views), IMAGES, recipe.decoding)
            else:
                network(views).logits.cpu()

    def learn() -> None:
        with compute.autocast():
            if isinstance(recipe, ReportRecipe):
                tokens = np.random.default_rng(0).integers(WORDS, size=(IMAGES, 1, recipe.text.token_limit))
                reports = Reports(tokens, np.full((IMAGES, 1), tokens.shape[-1]), compute.device)
                outputs = network.logits(network.look(views), reports)
            else:
                outputs = network(views).logits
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


def _network(recipe: Recipe) -> Any:
    values = recipe.model_dump()
    if not isinstance(recipe, ReportRecipe):
        values["labels"] = [f"label {number}" for number in range(LABELS)]
        return NETWORKS["classify"](
            ClassifierBlueprint.parse({key: values[key] for key in ClassifierBlueprint.model_fields}), False
        )
    values |= {
        "vocabulary": [*SPECIAL_WORDS, *map(str, range(WORDS - len(SPECIAL_WORDS)))],
        "text": recipe.text.model_copy(update={"max_tokens": recipe.text.token_limit}),
        "guide": guide_blueprint(recipe),
    }
    writer = NETWORKS["report"](
        WriterBlueprint.parse({key: values[key] for key in values.keys() & WriterBlueprint.model_fields}), False
    )
    allowed = writer.allowed  # Untrained, it might stop at once. It is costed on a report of full length.
    writer.allowed = lambda logits: allowed(logits).index_fill(1, torch.tensor([END], device=logits.device), -torch.inf)
    return writer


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
