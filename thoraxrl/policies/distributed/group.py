"""Calling every learner, and demanding one good answer from each.

RLlib's own calls return nothing after a learner has failed, and wait for the others meanwhile, which
are themselves waiting in an all-reduce for the one that failed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.rllib.core import COMPONENT_LEARNER
from ray.rllib.core.learner.learner_group import LearnerGroup

from thoraxrl.agents.compute import explaining_memory
from thoraxrl.errors import LearnerLostError, TrainingError, UserError
from thoraxrl.policies.ray_internals import LearnerHandles

SECONDS_TO_CLOSE = 3
BROKEN_LINK_SIGNS = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "ncclRemoteError")


class FailFastLearnerGroup(LearnerHandles, LearnerGroup):
    def __init__(self, **arguments: Any) -> None:
        try:
            super().__init__(**arguments)
        except BaseException:
            self.shutdown()
            raise

    def __len__(self) -> int:
        return 1 if self.is_local else len(self.actors)

    def map[Answer](self, call: Callable[[Any, Any], Answer], arguments: Sequence[Any]) -> list[Answer]:
        """`call(learner, argument)` on the first `len(arguments)` learners at once."""
        if self.is_local:
            with explaining_memory():
                return [call(self.local_learner, arguments[0])]
        require_cluster()
        answers = [actor.apply.remote(call, argument) for actor, argument in zip(self.actors, arguments, strict=False)]
        with learner_errors():
            waiting = answers
            while waiting:
                ready, waiting = ray.wait(waiting)
                ray.get(ready)
            return ray.get(answers)

    def each[Answer](self, call: Callable[[Any], Answer]) -> list[Answer]:
        return self.map(lambda learner, _: call(learner), [None] * len(self))

    def first[Answer](self, call: Callable[[Any], Answer]) -> Answer:
        return self.map(lambda learner, _: call(learner), [None])[0]

    def set_state(self, state: dict[str, Any]) -> None:
        if COMPONENT_LEARNER in state:
            self.map(lambda learner, own: learner.set_state(own), [state[COMPONENT_LEARNER]] * len(self))

    def update(self, *arguments: Any, **options: Any) -> Any:
        raise UserError("These learners collect their own episodes, and take no batch. Use Algorithm.training_step().")

    def shutdown(self) -> None:
        """A polite one would wait for learners that are stuck in an all-reduce."""
        if self.local_learner is not None:
            self.local_learner.shutdown()
        elif ray.is_initialized():
            closing = [actor.shutdown.remote() for actor in self.actors]
            ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            self.kill_actors()

    def __del__(self) -> None:
        """RLlib's calls Ray, perhaps after the cluster has gone, and that starts another with Ray's own defaults."""


def require_cluster() -> None:
    """Any call to Ray would otherwise start one with a dashboard and a usage report."""
    if not ray.is_initialized():
        raise UserError(
            "Remote learners need a Ray cluster. Use the Algorithm inside "
            "`with thoraxrl.runs.cluster.local_cluster():`, or call ray.init first."
        )


@contextmanager
def learner_errors() -> Iterator[None]:
    """Raise what went wrong on a learner as if it had gone wrong here."""
    try:
        with explaining_memory():  # Ray raises a learner's error as a subclass of it.
            yield
    except RayTaskError as error:
        if isinstance(error.cause, UserError | TrainingError):
            raise error.cause from None
        if isinstance(error.cause, RuntimeError) and any(sign in str(error.cause) for sign in BROKEN_LINK_SIGNS):
            raise LearnerLostError("A learner was lost: the others can no longer reach it.") from None
        raise TrainingError(f"A learner failed.\n{error}") from None
    except RayActorError as error:
        raise LearnerLostError(f"A learner was lost: {str(error).strip().splitlines()[-1]}") from None
    except RayError as error:
        raise LearnerLostError(f"A learner's answer was lost: {str(error).strip().splitlines()[0]}") from None
