"""The AlgorithmConfig of both tasks: a recipe, with RLlib's setters on top of it."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import gymnasium
import ray
import torch
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from thoraxrl.envs.making import Registrations
from thoraxrl.errors import UserError
from thoraxrl.policies.distributed.group import FailFastLearnerGroup
from thoraxrl.policies.distributed.nodes import cuda_gpus, live_nodes
from thoraxrl.policies.distributed.start_up import start_learners
from thoraxrl.policies.env_ids import env_id_of
from thoraxrl.policies.module import NetworkModule
from thoraxrl.policies.ray_internals import per_learner_batch_size
from thoraxrl.policies.unsupported import refuse_unsupported_settings
from thoraxrl.recipes.merging import merged
from thoraxrl.recipes.recipe import Recipe
from thoraxrl.registry import definition
from thoraxrl.stores.places import absolute

AUTO = "auto"


class RecipeConfig(AlgorithmConfig):
    MODULE: ClassVar[type[NetworkModule]]
    LEARNER: ClassVar[type]

    fits_later = False
    """Whether the Algorithm leaves `fit_statistics` until it is needed, since a checkpoint may be restored first."""

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class=algo_class)
        self.recipe: dict[str, Any] = {}
        """Nested as in config.yaml. Under Tune, any value may be a search space."""
        self.registrations = Registrations([])

        # The recipe decides these until they are set. RLlib's defaults could not be told from a user's choice.
        self.lr = self.gamma = self.train_batch_size = self.num_learners = self.num_gpus_per_learner = None
        self.grad_clip = self.num_cpus_per_learner = AUTO

        # These say in RLlib's terms what the Algorithm does, and cannot be changed.
        self.batch_mode, self.rollout_fragment_length, self.num_envs_per_env_runner = "complete_episodes", AUTO, AUTO
        self.evaluation_interval, self.evaluation_duration, self.metrics_num_episodes_for_smoothing = 1, AUTO, AUTO
        self.num_cpus_for_main_process = 0
        self.log_sys_usage = False  # Its thread would delay every stop.

    def with_recipe(self, recipe: Recipe | Mapping[str, Any]) -> Self:
        self.recipe = recipe.model_dump() if isinstance(recipe, Recipe) else dict(recipe)
        return self._remember_registrations()

    def environment(self, *arguments: Any, **options: Any) -> Self:
        super().environment(*arguments, **options)
        return self._remember_registrations()

    @property
    def is_online(self) -> bool:
        return False  # To RLlib that means no EnvRunners, and so no cluster for a single learner.

    def validate(self) -> None:
        if self.in_evaluation:  # a copy that RLlib makes, for EnvRunners that we do not have
            return
        refuse_unsupported_settings(self, type(self)())
        if not issubclass(self.learner_class, self.LEARNER):
            raise UserError(f"learner_class must be a subclass of {self.LEARNER.__module__}.{self.LEARNER.__name__}.")
        self.parsed_recipe()

    def parsed_recipe(self) -> Recipe:
        """The recipe, with what RLlib's setters were given in place of its own values."""
        kind = definition(self.MODULE.TASK).recipe
        values = merged(self.recipe, self._run_settings() | self.discount_settings())
        learners = values.get("hardware", {}).get("learners", 1)
        return kind.parse(merged(values, dict.fromkeys(kind.STAGES, self._stage_settings(learners))))

    def discount_settings(self) -> dict[str, Any]:
        """What `gamma` means for the recipe."""
        raise NotImplementedError

    def learner_resources(self) -> tuple[int, dict[str, float]]:
        """How many learners are remote, where 0 means one in the driver's process, and what each needs."""
        hardware = self.parsed_recipe().hardware
        gpus = hardware.gpus_per_learner
        if gpus is None:
            there_are = any(map(cuda_gpus, live_nodes())) if ray.is_initialized() else torch.cuda.is_available()
            gpus = int(hardware.device == "cuda" or (hardware.device == "auto" and there_are))
        remote = hardware.learners if hardware.learners > 1 or self.num_learners else 0
        return remote, {"CPU": hardware.cpus_per_learner or 1, "GPU": gpus}

    def for_learners(self, task: Any, spec: Any, env: gymnasium.Env) -> Self:
        """A copy with all that RLlib needs to build the learners."""
        config, (learners, share) = self.copy(copy_frozen=False), self.learner_resources()
        config.observation_space, config.action_space = env.observation_space, env.action_space
        # RLlib would start EnvRunners, and seed the whole process.
        config.evaluation_interval = config.seed = None
        config.learners(num_learners=learners, num_cpus_per_learner=share["CPU"], num_gpus_per_learner=share["GPU"])
        config.learner_config_dict["task"] = task
        return config.rl_module(model_config={"spec": spec, "recipe": task.recipe})

    def build_learner_group(self, *, rl_module_spec: Any = None, **options: Any) -> FailFastLearnerGroup:
        if "task" not in self.learner_config_dict:
            raise UserError("The learners need their Algorithm's data. Use build_algo().learner_group.")
        return start_learners(
            self.copy(), rl_module_spec, self.learner_config_dict["task"].recipe.hardware.wait_seconds
        )

    def build_learner(self, **options: Any) -> Any:
        raise UserError("A learner needs its Algorithm's data. Use build_algo().learner_group.foreach_learner.")

    def build_learner_connector(self, *arguments: Any, **options: Any) -> None:
        """The learners make their own batches. RLlib's pipeline would go unused, and takes a second to build."""

    def get_default_learner_class(self) -> type:
        return self.LEARNER

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(self.MODULE, self.observation_space, self.action_space)

    def _run_settings(self) -> dict[str, Any]:
        options = dict(self.env_config)
        data = options.pop("data", None)
        settings = {
            "seed": self.seed,
            "env.id": self.env and env_id_of(self.env),
            "env.options": options or None,
            "data.path": absolute(data) if isinstance(data, str | os.PathLike) else data,
            "hardware.learners": 1 if self.num_learners == 0 else self.num_learners,
            "hardware.gpus_per_learner": self.num_gpus_per_learner,
            "hardware.cpus_per_learner": None if self.num_cpus_per_learner == AUTO else self.num_cpus_per_learner,
        }
        return {key: value for key, value in settings.items() if value is not None}

    def _stage_settings(self, learners: int) -> dict[str, Any]:
        """They hold for both stages."""
        if isinstance(self.lr, list | tuple):
            raise UserError("lr takes one number. For a schedule, set each stage's `schedule` and `warmup`.")
        settings: dict[str, Any] = {} if self.lr is None else {"learning_rate": self.lr}
        if self.grad_clip != AUTO:
            settings["gradient_clip"] = self.grad_clip
        if (each := per_learner_batch_size(self)) is not None:
            if self.train_batch_size not in (None, each * learners):
                raise UserError("train_batch_size and train_batch_size_per_learner disagree. Set one of them.")
            settings["batch_size"] = each * learners
        elif self.train_batch_size is not None:
            settings["batch_size"] = self.train_batch_size
        return settings

    def _remember_registrations(self) -> Self:
        self.registrations = Registrations([self.env, self.recipe.get("env", {}).get("id")])
        return self
