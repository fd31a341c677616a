"""Models of the `transformers` library. None may bring code of its own."""

import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from thoraxrl.agents.layers import linear, tune_for_decoding
from thoraxrl.errors import UserError, first_line
from thoraxrl.plugins import extra_library

# These can name code on the hub, or a file on another machine.
UNSAFE = ("auto_map", "quantization_config", "custom_pipelines", "transformers_weights")


def library(name: str = "transformers") -> Any:
    return extra_library(name, "transformers")


def pretrained(kind: str, name: str, **options: Any) -> Any:
    """`kind` is one of its Auto classes."""
    transformers = library()
    transformers.logging.disable_progress_bar()
    if kind.startswith("AutoModel"):
        options["use_kernels"] = False  # On a GPU it would fetch code from the hub, and fail on a node that is offline.
    try:
        with torch.random.fork_rng(devices=[]):  # How much it draws depends on the machine.
            return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:
        raise UserError(f"'{name}' cannot be loaded from a folder or from the hub: {first_line(error)}") from None


def config_of(name: str) -> dict[str, Any]:
    return _plain(json.loads(pretrained("AutoConfig", name).to_json_string(use_diff=False)))


def untrained(kind: str, config: Mapping[str, Any]) -> Any:
    """It needs neither the hub nor any file."""
    transformers, plain = library(), _plain(config)
    try:
        parsed = transformers.CONFIG_MAPPING[plain["model_type"]].from_dict(plain)
        return getattr(transformers, kind).from_config(parsed, trust_remote_code=False, dtype=torch.float32)
    except (KeyError, ValueError) as error:
        raise UserError(
            f"transformers has no {kind} of the type '{config['model_type']}': {first_line(error)}"
        ) from None


def speed_up(model: nn.Module) -> None:
    """The same arithmetic in quicker kernels. GPT-2 has a linear layer and a GELU of its own."""
    conv_1d, slow_gelu = library().pytorch_utils.Conv1D, library().activations.NewGELUActivation
    tune_for_decoding(model)
    for name, module in list(model.named_modules()):
        if type(module) is slow_gelu:
            model.set_submodule(name, nn.GELU("tanh"))
        elif type(module) is conv_1d:
            model.set_submodule(name, _TransposedLinear(module))


class _TransposedLinear(nn.Module):
    def __init__(self, original: Any) -> None:
        super().__init__()
        self.weight, self.bias = original.weight, original.bias
        self.weight.data = self.weight.data.T.contiguous().T  # Its shape stays, and its memory is nn.Linear's.

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_autocast_enabled(inputs.device.type):  # It keeps the cast of a weight, and not of a view of one.
            return torch.addmm(self.bias, inputs.flatten(0, -2), self.weight).unflatten(0, inputs.shape[:-1])
        return linear(inputs, self.weight.T, self.bias)


def _plain(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _plain(value) if isinstance(value, Mapping) else value
        for key, value in config.items()
        if not (key.startswith("_") or key.endswith(("_implementation", "transformers_version")) or key in UNSAFE)
    }
