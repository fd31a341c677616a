"""A search file: which settings to vary, and how to choose and stop the trials."""

import hashlib
import json
import math
import re
from collections.abc import Mapping
from importlib.resources import files
from itertools import product
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from thoraxrl.errors import UserError, suggest
from thoraxrl.files import PathLike
from thoraxrl.progress import say
from thoraxrl.registry import TaskName, definition
from thoraxrl.settings import Settings
from thoraxrl.storage.yaml_files import read_yaml
from thoraxrl.stores.mirror import fetched
from thoraxrl.stores.places import absolute, is_uri

Point = dict[str, Any]

VARIANT = "variant"
INPUT = re.compile(r"\$(\w+)")
MAX_POINTS = 10_000
# A trial takes over another's weights and its place in the data, so only these can differ between them.
EVOLVABLE_GROUPS = ("reward.", "augment.", "cross_entropy.", "policy_gradient.", "priors.", "td.")
NOT_EVOLVABLE = (".epochs", ".batch_size")


class Dimension(Settings):
    grid: list[Any] | None = Field(None, min_length=1)
    choice: list[Any] | None = Field(None, min_length=1)
    uniform: tuple[float, float] | None = None
    log_uniform: tuple[float, float] | None = None
    integer: tuple[int, int] | None = None

    @model_validator(mode="before")
    @classmethod
    def _list_is_grid(cls, value: Any) -> Any:
        return {"grid": value} if isinstance(value, list) else value

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError(f"give exactly one of {', '.join(type(self).model_fields)}")
        if self.bounds and not self.bounds[0] < self.bounds[1]:
            raise ValueError("a range is [low, high], with low below high")
        if self.log_uniform and self.log_uniform[0] <= 0:
            raise ValueError("a log_uniform range must be above 0")
        return self

    @property
    def bounds(self) -> tuple[float, float] | None:
        return self.uniform or self.log_uniform or self.integer

    @property
    def examples(self) -> list[Any]:
        """Every listed value, or both ends of the range."""
        return list(self.grid or self.choice or self.bounds or ())

    def draw(self, random: np.random.Generator) -> Any:
        if self.integer:
            return int(random.integers(*self.integer, endpoint=True))
        if self.log_uniform:
            return math.exp(random.uniform(*np.log(self.log_uniform)))
        return random.uniform(*self.uniform) if self.uniform else self.examples[random.integers(len(self.examples))]

    def clipped(self, value: Any) -> Any:
        return min(max(value, self.bounds[0]), self.bounds[1]) if self.bounds else value


class Variant(Settings):
    set: dict[str, Any] = Field({}, description="Its settings.")
    before: list[dict[str, Any]] = Field([], description="The settings of runs to train first, each on from the last.")
    paper: dict[str, float] = Field({}, description="Published figures, to print beside ours.")


class Search(Settings):
    task: TaskName
    description: str = ""
    set: dict[str, Any] = Field({}, description="Settings that every trial has.")
    while_searching: dict[str, Any] = Field({}, description="Settings that every trial has, and best.yaml has not.")
    space: dict[str, Dimension] = Field({})
    variants: dict[str, Variant] = Field({})
    measure: list[Literal["test", "few_shot", "old_and_new", "attention"]] = Field([])
    searcher: Literal["grid", "random", "optuna"] = "grid"
    trials: int | None = Field(None, ge=1, le=MAX_POINTS)
    seeds: list[int] = Field([0], min_length=1)
    scheduler: Literal["none", "asha", "pbt"] = "none"
    grace_epochs: int = Field(1, ge=1)
    metric: str | None = None

    @property
    def dimensions(self) -> dict[str, Dimension]:
        return ({VARIANT: Dimension(grid=list(self.variants))} if self.variants else {}) | self.space

    @property
    def varied_keys(self) -> list[str]:
        return [*self.space, *(key for variant in self.variants.values() for key in variant.set)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not self.dimensions:
            raise ValueError("a search needs a `space` or `variants`")
        if fixed := [
            key for key in self.varied_keys if key in ("seed", "task", "select_by") or key.startswith("hardware")
        ]:
            raise ValueError(f"'{fixed[0]}' cannot be searched. Use `seeds`, `metric` or `set`")
        if len({*self.seeds}) < len(self.seeds):
            raise ValueError("a seed is listed twice")
        if self.metric == "reward" and any(key.startswith(("reward", "env", "uncertain")) for key in self.varied_keys):
            raise ValueError("this search changes the reward, so the reward cannot rank its trials")
        if self.searcher == "grid" and (drawn := [key for key, each in self.dimensions.items() if not each.grid]):
            raise ValueError(f"'{drawn[0]}' is not a grid, so the searcher must be random or optuna")
        if self.searcher == "grid" and math.prod(len(each.examples) for each in self.dimensions.values()) > MAX_POINTS:
            raise ValueError(f"the grid has more than {MAX_POINTS:,} points")
        if self.searcher != "grid" and self.trials is None:
            raise ValueError("say how many points to draw, with `trials` or --trials")
        if self.scheduler == "pbt":
            self._require_evolvable()
        return self

    def _require_evolvable(self) -> None:
        if self.searcher == "optuna" or len(self.seeds) > 1:
            raise ValueError("pbt moves its points as it goes, so it takes neither optuna nor several seeds")
        for key in self.dimensions:
            if not (key.startswith(EVOLVABLE_GROUPS) or key.endswith(".dropout")) or key.endswith(NOT_EVOLVABLE):
                raise ValueError(f"pbt cannot change '{key}' in the middle of training")

    @property
    def ranked_by(self) -> str:
        return self.metric or definition(self.task).recipe.SEARCH_METRIC

    def points(self) -> list[Point]:
        """The same at every call, and more trials only add to the end, so a search can be resumed and extended."""
        if self.searcher == "grid":
            values = product(*(each.examples for each in self.dimensions.values()))
            drawn = [dict(zip(self.dimensions, point, strict=True)) for point in values][: self.trials]
        else:
            random = np.random.default_rng(0)
            drawn = [{key: each.draw(random) for key, each in self.dimensions.items()} for _ in range(self.trials or 0)]
        return list({point_name(point): point for point in drawn}.values())


def point_name(point: Point) -> str:
    return hashlib.sha256(json.dumps(point, sort_keys=True).encode()).hexdigest()[:8]


def shipped_searches() -> dict[str, Path]:
    """A wheel carries tune_configs inside the package; a checkout has it beside the package."""
    package = Path(str(files("thoraxrl")))
    folder = package / "tune_configs" if (package / "tune_configs").is_dir() else package.parent / "tune_configs"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def read_search(name: PathLike, inputs: Mapping[str, PathLike] | None = None, **changed: Any) -> Search:
    """`inputs` fill in a file's `$names`. A variant that needs one that was not given is left out."""
    path, shipped = fetched(name), shipped_searches()
    if not path.is_file():
        if path.stem not in shipped or path.parent.name not in ("", "tune_configs"):
            raise UserError(f"{name} is neither a file nor one of our searches. {suggest(path.stem, shipped)}")
        path = shipped[path.stem]
    values = read_yaml(path) | {key: value for key, value in changed.items() if value is not None}
    try:
        return Search.parse(values | {"variants": _with_inputs(Search.parse(values).variants, inputs or {})})
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _with_inputs(variants: dict[str, Variant], inputs: Mapping[str, PathLike]) -> dict[str, Any]:
    paths = {f"${key}": absolute(str(path)) for key, path in inputs.items()}
    filled, known = {}, set()
    for name, variant in variants.items():
        needed = {value for run in variant.before for value in run.values() if INPUT.fullmatch(str(value))}
        known |= needed
        if missing := needed - paths.keys():
            say(f"Leaving out '{name}', which needs --input {min(missing)[1:]}=PATH.")
            continue
        before = [{key: paths.get(str(value), value) for key, value in run.items()} for run in variant.before]
        filled[name] = {**variant.model_dump(), "before": before}
    if unknown := paths.keys() - known:
        raise UserError(f"it has no input '{min(unknown)[1:]}'.")
    if absent := [path for path in paths.values() if not (is_uri(path) or Path(path).exists())]:
        raise UserError(f"the input {absent[0]} does not exist.")
    return filled
