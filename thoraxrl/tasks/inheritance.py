"""Building the network that training starts from: fresh, from an earlier run, or guided by a classifier."""

from functools import partial
from typing import Any

from thoraxrl.agents.backbones.backbone import ARCHITECTURE
from thoraxrl.agents.settings import ModelSpec
from thoraxrl.agents.transfer import carry_over
from thoraxrl.agents.writer import Writer
from thoraxrl.errors import UserError
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.storage.model import load_model


def initial_network(recipe: Recipe, spec: Any) -> tuple[Any, list[str]]:
    """The network, and an account of what it inherited."""
    build, guide_run = definition(recipe.task).network, getattr(recipe, "guide", None)
    source = load_model(recipe.init_from.run).network if recipe.init_from.run else None
    inherits_backbone = bool(guide_run) or (source is not None and _same_backbone(source.spec, spec))
    network, account = build(spec, not inherits_backbone), []
    if isinstance(network, Writer):
        network.load_pretrained()
    if source is not None:
        if source.spec.backbone.name.partition(".")[0] != spec.backbone.name.partition(".")[0]:
            del source.backbone  # Another architecture's weights may fit here and there, and would only do harm.
        try:
            lines = carry_over(source, network, partial(build, load_pretrained=False), recipe.init_from.parts)
        except UserError as error:
            raise UserError(f"Cannot start from {recipe.init_from.run}: {error}.") from None
        if network.probe and not inherits_backbone:  # It was fitted to other features, and no training will mend it.
            network.probe.studies_seen.zero_()
        account += [f"Starting from {recipe.init_from.run}.", *lines]
    if guide_run:
        if not hasattr(network, "guide"):
            raise UserError(f"The writer '{spec.writer.name}' has no `guide` to put the classifier in.")
        classifier = load_model(guide_run).network
        network.backbone.load_state_dict(classifier.backbone.state_dict())
        network.guide.team.load_state_dict(classifier.team.state_dict())
        account.append(f"Guided by {guide_run}: its backbone and its agents are used, and stay as they are.")
    return network, account


def _same_backbone(one: ModelSpec, other: ModelSpec) -> bool:
    first, second = ((each.backbone.model_dump(include=ARCHITECTURE), each.images.size) for each in (one, other))
    return first == second
