"""What a model reads beside the images: from a table's columns, or given by hand."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from thoraxrl.agents.settings import Extra
from thoraxrl.data.cells import MISSING, items, number
from thoraxrl.data.context import USUAL_NAMES, as_context
from thoraxrl.data.requests import Request
from thoraxrl.data.studies import find_column
from thoraxrl.errors import UserError
from thoraxrl.progress import warn


def with_context(requests: Sequence[Request], given: Mapping[str, Any], extras: Mapping[str, Extra]) -> list[Request]:
    """Each request's `columns` become the values of the `extras`."""
    for name in given.keys() - extras.keys():
        raise UserError(f"This model reads no '{name}'. Beside the images it reads: {', '.join(extras) or 'nothing'}.")
    filled, lacking = [], set()
    for request in requests:
        values = {}
        for name, extra in extras.items():
            column = find_column(request.columns, [name, *USUAL_NAMES.get(name, "").split()])
            if (value := request.columns[column] if column else given.get(name)) is None:
                lacking.add(name)
            values[name] = _parsed(value, extra, f"'{name}'{f' of {request.id}' if request.id else ''}")
        filled.append(request._replace(columns=values))
    if lacking:
        warn(
            f"This model also reads {', '.join(sorted(lacking))}. Where that is not given, in a table's column or as "
            "`context`, a text is taken as empty and a number as its mean in training."
        )
    return filled


def stacked_context(requests: Sequence[Request], extras: Mapping[str, Extra], device: torch.device) -> dict[str, Any]:
    values = {name: [request.columns[name] for request in requests] for name in extras}
    return {
        name: own if extras[name].is_text else torch.tensor(np.stack(own), dtype=torch.float32, device=device)
        for name, own in values.items()
    }


def _parsed(value: Any, extra: Extra, what: str) -> Any:
    is_blank = value is None or (isinstance(value, str) and (not value or value in MISSING))
    if extra.shape is None:
        return "" if is_blank else as_context(str(value))
    size = int(np.prod(extra.shape))
    if is_blank:
        return np.broadcast_to(extra.mean, size).reshape(extra.shape)
    numbers: list[Any] = list(map(number, items(value, ";|"))) if isinstance(value, str) else np.ravel(value).tolist()
    if len(numbers) != size or not all(isinstance(each, int | float) for each in numbers):
        raise UserError(f"{what} must be {size} number{'s' * (size > 1)}, and is {str(value)[:60]}.")
    return np.reshape(numbers, extra.shape)
