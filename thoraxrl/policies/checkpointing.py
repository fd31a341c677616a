"""Saving and restoring an Algorithm, by each of RLlib's and Tune's ways.

What `save_to_path` writes is three things at once: our checkpoint, a run folder for `load`, `evaluate` and `predict`,
and the pickles that RLlib's `from_checkpoint` asks for. Only that call reads the pickles.
"""

import tempfile
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from pyarrow.fs import LocalFileSystem
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.core import (
    COMPONENT_LEARNER,
    COMPONENT_LEARNER_GROUP,
    COMPONENT_OPTIMIZER,
    COMPONENT_RL_MODULE,
    DEFAULT_MODULE_ID,
)
from ray.tune.result import TRAINING_ITERATION
from torch import Tensor

from thoraxrl.errors import UserError
from thoraxrl.metrics.bootstrap import Estimates
from thoraxrl.policies.progress import Progress
from thoraxrl.policies.results import LifetimeCounts
from thoraxrl.storage.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from thoraxrl.storage.identity import identify, require_same_identity
from thoraxrl.storage.run_folder import RunFolder
from thoraxrl.stores.mirror import fetched
from thoraxrl.stores.places import absolute
from thoraxrl.tasks.export import ModelExporter

COMPONENT_DRIVER = "driver"
MODULE_FOLDER = Path(COMPONENT_LEARNER_GROUP, COMPONENT_LEARNER, COMPONENT_RL_MODULE, DEFAULT_MODULE_ID)


class Checkpointing(Algorithm):
    progress: Progress
    lifetime: LifetimeCounts
    best_weights: dict[str, Tensor]
    weights_before_rl: dict[str, Tensor]
    scores_before_rl: Estimates
    has_statistics = False

    @cached_property
    def identity(self) -> dict[str, Any]:
        return identify(self.spec, self.task.dataset)

    @cached_property
    def exporter(self) -> ModelExporter:
        return ModelExporter(self.task, self.spec)

    def current_weights(self) -> dict[str, Tensor]:
        return self.learner_group.first(lambda learner: learner.network_weights())

    def driver_state(self) -> Checkpoint:
        """All that the learners do not hold."""
        values = {"identity": self.identity, "progress": asdict(self.progress), "lifetime": asdict(self.lifetime)}
        scores = {name: torch.from_numpy(each) for name, each in self.scores_before_rl.items()}
        return Checkpoint(
            values, {"best": self.best_weights, "before_rl": self.weights_before_rl, "scores_before_rl": scores}
        )

    def restore_driver_state(self, state: Checkpoint) -> None:
        require_same_identity(state.values["identity"], self.identity)
        self.progress, self.best_weights = Progress(**deepcopy(state.values["progress"])), state.tensors["best"]
        self.progress.align_with(self.recipe)
        self.weights_before_rl = state.tensors["before_rl"]
        self.scores_before_rl = {name: each.numpy() for name, each in state.tensors["scores_before_rl"].items()}
        self.lifetime = LifetimeCounts(**state.values.get("lifetime", {}))

    def get_state(self, components: Any = None, **options: Any) -> dict[str, Any]:
        state = super().get_state(components, **options)
        return state if components else state | {COMPONENT_DRIVER: self.driver_state()}

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_DRIVER in state:
            self.restore_driver_state(state[COMPONENT_DRIVER])
            self.has_statistics = True
        self.learner_group.set_state(state.get(COMPONENT_LEARNER_GROUP, {}))
        # Given the learners' state, RLlib would go on to send it to EnvRunners.
        super().set_state({name: part for name, part in state.items() if name != COMPONENT_LEARNER_GROUP})

    def set_weights(self, weights: dict[str, Any]) -> None:
        if weights.keys() != {DEFAULT_MODULE_ID}:
            raise UserError(f"set_weights takes what get_weights returns: a dict with the key '{DEFAULT_MODULE_ID}'.")
        self.learner_group.set_weights(weights)

    def to_checkpoint(self) -> Checkpoint:
        self.fit_statistics()
        learner = self.learner_group.first(lambda own: own.get_state([COMPONENT_RL_MODULE, COMPONENT_OPTIMIZER]))
        module = {name: torch.tensor(array) for name, array in learner[COMPONENT_RL_MODULE][DEFAULT_MODULE_ID].items()}
        values, tensors = self.driver_state()
        return Checkpoint(values, {"module": module, "optimiser": learner[COMPONENT_OPTIMIZER], **tensors})

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        learner = {
            COMPONENT_RL_MODULE: {DEFAULT_MODULE_ID: checkpoint.tensors["module"]},
            COMPONENT_OPTIMIZER: checkpoint.tensors["optimiser"],
        }
        self.set_state(
            {
                COMPONENT_DRIVER: checkpoint,
                COMPONENT_LEARNER_GROUP: {COMPONENT_LEARNER: learner},
                TRAINING_ITERATION: len(checkpoint.values["progress"]["history"]),
            }
        )

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **options: Any) -> str:
        if given := [name for name, value in options.items() if value]:
            raise UserError(f"save_to_path takes no `{given[0]}`: it saves the whole state, as JSON and safetensors.")
        with (
            RunFolder.to_write(_place(path or tempfile.mkdtemp(prefix="thoraxrl-checkpoint-"), filesystem)) as run,
            run.locked() if run.uri else nullcontext(),
        ):
            if run.checkpoints.exists():
                raise UserError(f"{run} is the folder of a run, and will not be overwritten.")
            write_checkpoint(self.to_checkpoint(), run.path)
            run.describe(self.recipe, self.task.dataset)
            run.write_history(self.progress.history)
            self._save_model(run.model)
            self.save_model_before_rl(run)
            super().save_to_path(str(run.path), state={TRAINING_ITERATION: self.iteration})
            self.get_module().save_to_path(run.path / MODULE_FOLDER)
        return str(run)

    def restore_from_path(self, path: Any, *, filesystem: Any = None, component: str | None = None) -> None:
        """`path` is a checkpoint, or a run folder, which stands for its newest one."""
        if component:
            raise UserError("A checkpoint is restored whole. To take only its model, set init_from.run in the recipe.")
        folder = fetched(_place(path, filesystem))
        self.restore_checkpoint(read_checkpoint(next(iter(RunFolder(folder).checkpoints_newest_first()), folder)))
        callbacks = self.callbacks, self.config.callbacks_on_checkpoint_loaded
        make_callback("on_checkpoint_loaded", *callbacks, kwargs={"algorithm": self})

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.save_to_path(checkpoint_dir)

    def load_checkpoint(self, checkpoint_dir: str) -> None:
        self.restore_from_path(checkpoint_dir)

    @classmethod
    def from_checkpoint(cls, path: Any, filesystem: Any = None, **options: Any) -> Any:
        """It also takes the folder of a run, or a checkpoint in one. Those hold no pickles."""
        folder = fetched(_place(path, filesystem))
        if not folder.exists():
            raise UserError(f"{folder} does not exist.")
        if (folder / cls.CLASS_AND_CTOR_ARGS_FILE_NAME).exists():
            return super().from_checkpoint(str(folder), **options)
        if (run := RunFolder.of_checkpoint(folder)) is None:
            raise UserError(
                f"{folder} holds no settings to build an Algorithm from. Build one, and call its restore_from_path."
            )
        config = (options.pop("config", None) or cls.get_default_config().with_recipe(run.read_recipe())).copy(False)
        config.fits_later = True
        algorithm = cls(config)
        try:
            algorithm.restore_from_path(folder, **options)
        except BaseException:
            algorithm.stop()
            raise
        return algorithm

    def save_model_before_rl(self, run: RunFolder) -> None:
        if self.progress.before_rl:
            self.exporter.save(run.before_rl, self.weights_before_rl, self.progress.before_rl)

    def _save_model(self, folder: Path) -> None:
        """The best epoch's. Until an epoch has given a model, it is the weights as they are."""
        if best := self.progress.best:
            self.exporter.save(folder, self.best_weights, best)
        elif self.progress.updates:
            weights = self.current_weights()
            predictions, _ = self.predict_validation(with_callbacks=False)
            self.exporter.save_unfinished(folder, weights, self.trained_stage, len(self.progress.history), predictions)


def _place(path: Any, filesystem: Any) -> str:
    """`path` may be one of Tune's Checkpoint objects."""
    path, filesystem = getattr(path, "path", path), getattr(path, "filesystem", filesystem)
    if not isinstance(filesystem, LocalFileSystem | None):
        raise UserError(f"Name {path} by its URI, such as s3://{path}, and give no filesystem.")
    return absolute(path)
