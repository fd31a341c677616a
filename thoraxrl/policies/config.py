"""The AlgorithmConfig of both tasks: a recipe, translated into RLlib's terms."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from thoraxrl.envs.making import Registrations
from thoraxrl.policies.learners import Learners, require_cluster
from thoraxrl.policies.recipe import Recipe, recipe_type
from thoraxrl.policies.start_up import learner_start_up

_DDP_OPTIONS = inspect.signature(torch.nn.parallel.DistributedDataParallel).parameters
BUFFER_SYNC = "forward_sync_buffers" if "forward_sync_buffers" in _DDP_OPTIONS else "broadcast_buffers"


class RecipeConfig(AlgorithmConfig):
    TASK: ClassVar[str]
    MODULE: ClassVar[type]
    LEARNER: ClassVar[type]

    num_learners: int

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.recipe: dict[str, Any] = {}
        """Nested as in config.yaml. Under Tune, any value may be a search space."""
        self.shared_stages: str | None = None
        """A folder through which runs with the same first stage train it only once."""
        self.registrations = Registrations([])
        self._is_online = False  # No EnvRunners, and so no cluster for a single learner.
        self.num_env_runners = 0
        # A stage may leave an agent or the backbone out, and no buffer changes in training.
        self.torch_ddp_kwargs = {"find_unused_parameters": True, BUFFER_SYNC: False}

    def with_recipe(self, recipe: Recipe | Mapping[str, Any]) -> Self:
        self.recipe = recipe.model_dump() if isinstance(recipe, Recipe) else dict(recipe)
        self.registrations = Registrations([self.recipe.get("env", {}).get("id")])
        return self

    def parsed_recipe(self) -> Recipe:
        return recipe_type(self.TASK).parse(self.recipe)

    def validate(self) -> None:
        hardware = self.parsed_recipe().hardware
        if hardware.learners > 1:
            self.num_learners = hardware.learners
        self.num_gpus_per_learner = hardware.gpus_per_learner
        if hardware.gpus_per_learner is None:
            self.num_gpus_per_learner = int(hardware.device != "cpu" and torch.cuda.is_available())
        self.num_cpus_per_learner = hardware.cpus_per_learner or 1
        self.num_cpus_for_main_process = 0  # It only hands out keys.

    def build_learner_group(self, *, rl_module_spec: Any) -> Learners:
        if self.num_learners:
            require_cluster()
        with learner_start_up(self, self.parsed_recipe().hardware.wait_seconds) as room:
            return Learners(config=self.copy(), module_spec=rl_module_spec, placement_group=room)

    def get_default_learner_class(self) -> type:
        return self.LEARNER

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.MODULE, self.observation_space, self.action_space)
