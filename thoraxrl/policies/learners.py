"""Calling every learner, and demanding one good answer from each.

RLlib's own calls return nothing after a learner has failed, and wait for the others meanwhile, which
are themselves waiting in an all-reduce for the one that failed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.rllib.core.learner.learner_group import LearnerGroup

from thoraxrl.errors import TrainingError, UserError

Answer = TypeVar("Answer")

SECONDS_TO_CLOSE = 3
BROKEN_LINK_SIGNS = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "ncclRemoteError")


class LearnerLostError(TrainingError):
    """A learner's process or node has gone. Unlike other errors, starting again can cure it."""


class Learners(LearnerGroup):
    def __init__(self, **arguments: Any) -> None:
        self._learner: Any = None
        self._workers: Any = None
        self._backend_executor: Any = None
        try:
            super().__init__(**arguments)
        except BaseException:
            self.shutdown()
            raise

    def __len__(self) -> int:
        return 1 if self.is_local else len(self._workers)

    def each(self, call: Callable[[Any, Any], Answer], arguments: Sequence[Any]) -> list[Answer]:
        """`call(learner, argument)` on the first `len(arguments)` learners at once."""
        if self.is_local:
            return [call(self._learner, arguments[0])]
        require_cluster()
        workers = zip(self._workers, arguments, strict=False)
        answers = [worker.apply.remote(call, argument) for worker, argument in workers]
        with learner_errors():
            waiting = answers
            while waiting:
                ready, waiting = ray.wait(waiting)
                ray.get(ready)
            return ray.get(answers)

    def first(self, call: Callable[[Any], Answer]) -> Answer:
        return self.each(lambda learner, _: call(learner), [None])[0]

    def shutdown(self) -> None:
        """A polite one would wait for learners that are stuck in an all-reduce."""
        if self._learner is not None:
            self._learner.shutdown()
        elif self._backend_executor is not None and ray.is_initialized():
            executor, self._backend_executor = self._backend_executor, None
            closing = [worker.shutdown.remote() for worker in self._workers or ()]
            ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            executor.shutdown(graceful_termination=False)

    def __del__(self) -> None:
        """RLlib's calls Ray, perhaps after the cluster has gone, and that starts another with Ray's own defaults."""


def require_cluster() -> None:
    """Any call to Ray would otherwise start one with a dashboard and a usage report."""
    if not ray.is_initialized():
        raise UserError(
            "Several learners need a Ray cluster. Use the Algorithm inside "
            "`with thoraxrl.runs.cluster.local_cluster():`, or call ray.init first."
        )


@contextmanager
def learner_errors() -> Iterator[None]:
    """Raise what went wrong on a learner as if it had gone wrong here."""
    try:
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
