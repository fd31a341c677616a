"""Calling every learner, and demanding one good answer from each.

RLlib's own calls return nothing after a learner has failed, and wait for the others meanwhile, which
are themselves waiting in an all-reduce for the one that failed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from thoraxrl.errors import TrainingError, UserError

Answer = TypeVar("Answer")

BROKEN_LINK_SIGNS = ("Connection closed by peer", "Connection reset by peer", "Broken pipe", "ncclRemoteError")


class LearnerLostError(TrainingError):
    """A learner's process or node has gone. Unlike other errors, starting again can cure it."""


class Learners:
    def __init__(self, group: Any) -> None:
        self._group = group

    def __len__(self) -> int:
        return 1 if self._group.is_local else len(self._group._workers)

    def each(self, call: Callable[[Any, Any], Answer], arguments: Sequence[Any]) -> list[Answer]:
        """`call(learner, argument)` on the first `len(arguments)` learners at once."""
        if self._group.is_local:
            return [call(self._group._learner, arguments[0])]
        workers = zip(self._group._workers, arguments, strict=False)
        answers = [worker.apply.remote(call, argument) for worker, argument in workers]
        with learner_errors():
            waiting = answers
            while waiting:
                ready, waiting = ray.wait(waiting)
                ray.get(ready)
            return ray.get(answers)

    def first(self, call: Callable[[Any], Answer]) -> Answer:
        return self.each(lambda learner, _: call(learner), [None])[0]

    def kill(self) -> None:
        """A polite shutdown would wait for learners that are stuck in an all-reduce."""
        if not self._group.is_local:
            self._group._backend_executor.shutdown(graceful_termination=False)
        self._group._is_shut_down = True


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
