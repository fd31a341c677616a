"""Starting one network from another's weights, with labels, words and prior agents matched by name."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from thoraxrl.agents.settings import ClassifierSpec
from thoraxrl.data.studies import label_key
from thoraxrl.errors import UserError, first_few

PARTS = {"all": ("",), "priors": ("backbone.", "team.projection.", "team.priors."), "backbone": ("backbone.",)}


@torch.no_grad()
def carry_over(source: Any, target: Any, build: Callable[[Any], Any], parts: str) -> list[str]:
    """Copy what fits into `target`, and return an account of it. `build` makes a network like `target`."""
    field = target.spec.OUTPUTS
    new_names, old_names = getattr(target.spec, field), getattr(source.spec, field, [])
    key = label_key if field == "labels" else str
    old_places = {key(name): place for place, name in enumerate(old_names)}
    shared = {place: old_places[key(name)] for place, name in enumerate(new_names) if key(name) in old_places}
    # A network with one more name shows which axes run over the names, in a plug-in's weights too.
    longer = _weights(build(target.spec.model_copy(update={field: [*new_names, "one more"]})))

    theirs, outcomes = _weights(source), defaultdict(set)
    for name, weight in _weights(target).items():
        named = [axis for axis, size in enumerate(weight.shape) if longer[name].shape[axis] != size]
        wanted = name.startswith(PARTS[parts]) and name in theirs
        copied = wanted and _copy(theirs[name], weight, named, shared, (len(old_names), len(new_names)))
        outcomes[_part(name)].add(copied)
    if not any(True in each for each in outcomes.values()):
        raise UserError("it has no weights that fit this network")

    kinds = {"Carried over": {True}, "Partly carried over": {True, False}, "Not carried over": {False}}
    account = [
        _listed(title, [part for part, seen in outcomes.items() if seen == kind], 20) for title, kind in kinds.items()
    ]
    if old_names and parts != "backbone":
        kept = set(shared.values())
        account += [
            f"Of the {field}, {len(shared)} of {len(new_names)} were matched by name.",
            _listed("New", [name for place, name in enumerate(new_names) if place not in shared]),
            _listed("Dropped", [name for place, name in enumerate(old_names) if place not in kept]),
        ]
    return list(filter(None, account))


def _weights(network: Any) -> dict[str, Tensor]:
    """Prior agents go by their names here, because their numbers differ from team to team."""
    weights = network.state_dict()
    priors = network.spec.classifier.priors if isinstance(network.spec, ClassifierSpec) else []
    renamed = {f"team.priors.{number}.": f"team.priors.{name}:." for number, name in enumerate(priors)}
    renamed |= {f"team.heads.{number + 1}.": f"team.priors.{name}:.heads." for number, name in enumerate(priors)}
    renamed["team.heads.0."] = "team.diagnostic.heads."
    for old, new in renamed.items():
        weights = {new + name.removeprefix(old) if name.startswith(old) else name: w for name, w in weights.items()}
    return weights


def _part(name: str) -> str:
    if name.startswith("team.priors."):
        return f"{name.removeprefix('team.priors.').rpartition(':.')[0]} prior"
    return name.removeprefix("team.").partition(".")[0]


def _copy(old: Tensor, new: Tensor, named: list[int], shared: dict[int, int], counts: tuple[int, int]) -> bool:
    """`shared` maps a name's new place to its old one, along each of the `named` axes."""
    expected = [counts[0] if axis in named else size for axis, size in enumerate(new.shape)]
    if list(old.shape) != expected or any(new.shape[axis] != counts[1] for axis in named) or (named and not shared):
        return False
    here, there = (
        torch.meshgrid(
            [torch.tensor(list(side)) if axis in named else torch.arange(size) for axis, size in enumerate(new.shape)],
            indexing="ij",
        )
        if named
        else ...
        for side in (shared.keys(), shared.values())
    )
    new[here] = old[there]
    return True


def _listed(title: str, names: Sequence[str], limit: int = 8) -> str:
    return f"{title}: {first_few(names, limit=limit)}." if names else ""
