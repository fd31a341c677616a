"""From a preset, a file and single settings to one recipe. Each overrides the one before."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from importlib.resources import files
from pathlib import Path
from typing import Any

from thoraxrl.data.settings import DataSettings
from thoraxrl.errors import UserError, suggest
from thoraxrl.files import PathLike
from thoraxrl.progress import warn
from thoraxrl.recipes.merging import merged
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.recipes.settings import HardwareSettings
from thoraxrl.registry import definition
from thoraxrl.settings import Settings, flatten, require_same
from thoraxrl.storage.yaml_files import parse_yaml, read_yaml
from thoraxrl.stores.places import absolute

PRESETS = ("tiny", "cpu", "paper", "gpu")
FOR_GPUS = ("paper", "gpu")
FREE_ON_RESUME = (
    "hardware.",
    "checkpoints.",
    "data.path",
    "data.images",
    "data.labels",
    "data.columns",
    "backbone.weights",
)
IN_EVERY_RUN = {"task", "seed", "select_by", "data", "env", "images", "augment", "backbone", "checkpoints"}
PATHS = ("data.path", "data.images", "backbone.weights", "init_from.run", "guide")

Overrides = Mapping[str, Any] | Sequence[str]


def preset_values(task: str, preset: str) -> dict[str, Any]:
    """`task/agent` gives what the preset changes for that agent."""
    if preset not in PRESETS:
        raise UserError(f"There is no preset '{preset}'. {suggest(preset, PRESETS)}")
    return parse_yaml(files(__package__).joinpath("presets", f"{preset}.yaml").read_text("utf-8"), preset).get(task, {})


def parse_overrides(overrides: Overrides | None) -> dict[str, Any]:
    """A mapping as it is, or a list of KEY=VALUE, where VALUE is YAML."""
    if overrides is None or isinstance(overrides, Mapping):
        return dict(overrides or {})
    parsed = {}
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, such as seed=1, and got '{text}'.")
        parsed[key.strip()] = parse_yaml(value, f"--set {key}")
    return parsed


def layered(task: str, base: Mapping[str, Any], *layers: Mapping[str, Any], agent: str | None = None) -> Recipe:
    """The `agent` is chosen before the layers, whose options are then its own, and again after them."""
    kind = definition(task).recipe
    values = merged(kind.parse({}).model_dump(), base)
    for layer in layers:
        values = _with_layer(task, _with_agent(task, values, agent), layer)
    values = _with_agent(task, values, agent)
    for *groups, key in (path.split(".") for path in PATHS):  # Ray's workers have other directories.
        owner = values.get(groups[0]) if groups else values
        if isinstance(owner, dict) and owner.get(key):
            owner[key] = absolute(str(owner[key]))
    _resolve_folders(values)
    if values.get("guide") and "guide" in kind.model_fields:
        from thoraxrl.storage.model import read_description  # It imports torch.

        lender = read_description(values["guide"])[1].model_dump()
        values |= {"images": lender["images"], "backbone": lender["backbone"] | {"frozen": True}}
    return kind.parse(values)


def _with_agent(task: str, values: dict[str, Any], agent: str | None) -> dict[str, Any]:
    return _with_layer(task, values, definition(task).recipe.settings_for_agent(agent, values)) if agent else values


def _with_layer(task: str, values: dict[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    changed = merged({}, layer)
    if changed.get("task", task) != task:
        raise UserError(f"These settings are for the {changed['task']} task, and this is {task}.")
    for group in ("backbone", "writer"):
        before, chosen = values.get(group), changed.get(group)
        if isinstance(before, dict) and isinstance(chosen, dict) and _drops_options(before, chosen):
            values = values | {group: {**before, "options": {}}}
    return merged(values, changed)


def _drops_options(before: Mapping[str, Any], chosen: Mapping[str, Any]) -> bool:
    """Options belong to the model that they were given for."""
    return chosen.get("options") == {} or chosen.get("name", before["name"]) != before["name"]


def _resolve_folders(values: dict[str, Any]) -> None:
    """A model's name may be a folder's."""

    def resolved(name: Any) -> Any:
        is_folder = isinstance(name, str) and name and (folder := Path(name).expanduser()).is_dir()
        return str(folder.absolute()) if is_folder else name

    backbone, writer = values.get("backbone"), values.get("writer")
    if isinstance(backbone, dict):
        source, _, place = str(backbone["name"]).partition(":")
        if source in ("local-dir", "transformers"):
            backbone["name"] = f"{source}:{resolved(place)}"
    if isinstance(writer, dict) and isinstance(writer["options"], dict) and "model" in writer["options"]:
        writer["options"] = writer["options"] | {"model": resolved(writer["options"]["model"])}


def make_recipe(
    task: str,
    data: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    set: Overrides | None = None,
    agent: str | None = None,
    can_have_gpus: Callable[[HardwareSettings], bool] | None = None,
) -> Recipe:
    """Without a preset: `gpu` where there is one, else `cpu`, and the network of the run to start from.

    `can_have_gpus` asks a cluster. Without it, only this machine counts.
    """
    definition(task)
    from_file = read_yaml(config) if config else {}
    layers = [from_file, parse_overrides(set), placement_flags(data)]
    chosen = preset or "cpu"
    if preset is None or (can_have_gpus and preset in FOR_GPUS):
        given = reduce(merged, layers, dict[str, Any]()).get("hardware", {})
        hardware = definition(task).recipe.parse({"hardware": given}).hardware
        has_gpus = _asks_for_gpus(hardware)
        if has_gpus is None:
            has_gpus = can_have_gpus(hardware) if can_have_gpus else _has_cuda()
            if preset == "gpu" and not has_gpus:
                warn("No GPU can be had, so the gpu preset runs on CPUs. The cpu preset is far quicker there.")
        chosen = preset or ("gpu" if has_gpus else "cpu")
    base = _preset_under(task, chosen, from_file)
    recipe = layered(task, base, *layers, agent=agent)
    if recipe.init_from.run and base and not preset:
        layers.insert(0, _network_settings(recipe))
        recipe = layered(task, base, *layers, agent=agent)
    if base and (own := preset_values(f"{task}/{recipe.agent}", chosen)):
        return layered(task, base, own, *layers, agent=agent)
    return recipe


def _asks_for_gpus(hardware: HardwareSettings) -> bool | None:
    """None where the settings leave it open."""
    if hardware.gpus_per_learner is not None:
        return hardware.gpus_per_learner > 0
    return None if hardware.device == "auto" else hardware.device == "cuda"


def _preset_under(task: str, preset: str | None, from_file: Mapping[str, Any]) -> dict[str, Any]:
    """A run's own config.yaml stands alone: a preset could only add to it, such as a term to its reward."""
    from_preset = preset_values(task, preset) if preset else {}
    return {} if from_file.keys() >= IN_EVERY_RUN else from_preset


def _network_settings(recipe: Recipe) -> dict[str, Any]:
    from thoraxrl.storage.model import read_description  # It imports torch.

    spec = read_description(recipe.init_from.run or "")[1]
    groups = type(recipe).model_fields.keys() - {"guide"}
    values = spec.model_dump(include=groups, exclude={"text": {"count_by"}, "decoding": {"finding_threshold"}})
    if "text" in values and values["text"]["protocol"] == "default":
        del values["text"]["max_tokens"]  # It was fitted to the earlier data.
    return values


def resumed_recipe(
    saved: Recipe, preset: str | None, config: PathLike | None, overrides: Mapping[str, Any], agent: str | None = None
) -> Recipe:
    """Settings that are not repeated are taken from the run; those that are must agree with it."""
    from_file = read_yaml(config) if config else {}
    base = _preset_under(saved.task, preset, from_file)
    own = preset_values(f"{saved.task}/{saved.agent}", preset) if base and preset else {}
    values, stored = flatten(saved.model_dump()), flatten(saved.model_dump(exclude_unset=True))
    # A setting that is newer than the run keeps its default, whatever the preset now says.
    later = {key: values[key] for key in (flatten(base) | flatten(own)).keys() & values.keys() - stored.keys()}
    recipe = layered(saved.task, saved.model_dump(), base, own, later, from_file, overrides, agent=agent)
    require_same_settings(saved, recipe, FREE_ON_RESUME)
    return recipe


def require_same_settings(saved: Settings, given: Settings, free: tuple[str, ...]) -> None:
    before, now = flatten(saved.model_dump(mode="json")), flatten(given.model_dump(mode="json"))
    compared = {key: before.get(key) for key in (*before, *now) if not key.startswith(free)}
    require_same(compared, now, "other settings")


def placement_flags(
    data: PathLike | None,
    address: str | None = None,
    learners: int | None = None,
    gpus_per_learner: float | None = None,
) -> dict[str, Any]:
    """The settings behind the flags that say where a run happens."""
    flags = {
        "data.path": data and str(data),
        "hardware.address": address,
        "hardware.learners": learners,
        "hardware.gpus_per_learner": gpus_per_learner,
    }
    return {key: value for key, value in flags.items() if value is not None}


def data_settings(overrides: Overrides | None) -> DataSettings:
    return layered("classify", {}, parse_overrides(overrides)).data


def _has_cuda() -> bool:
    import torch

    return torch.cuda.is_available()
