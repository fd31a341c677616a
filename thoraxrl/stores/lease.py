"""One writer for a folder in a store, which has no locks, and does not notice when a process dies.

The writer keeps rewriting an object of its own. One that has stood still for `LAPSE_SECONDS` is a dead writer's, and
the next takes over under a higher number. A writer that was only cut off finds that before it writes again.
"""

import random
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from thoraxrl.errors import TrainingError, UserError
from thoraxrl.progress import say
from thoraxrl.stores.store import Store

FOLDER = ".lock"
RENEW_SECONDS, LAPSE_SECONDS, WATCH_SECONDS = 5.0, 30.0, 1.0


class Lease:
    def __init__(self, store: Store) -> None:
        self._uri, self._claims, self._own = store.uri, store / FOLDER, ""

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        """With `wait`, another writer is waited for, and not refused."""
        while not self._claim(self._lapsed_claims(wait)):
            time.sleep(random.Random().uniform(0, WATCH_SECONDS))
        released = threading.Event()
        (renewing := threading.Thread(target=self._renew, args=[released], daemon=True)).start()
        try:
            yield
        finally:
            released.set()
            renewing.join()
            with suppress(OSError, UserError):  # It will lapse.
                self._claims.delete(self._own, patient=False)

    def require_held(self, patient: bool = True) -> None:
        claims = self._claims.files(patient)
        if self._own not in claims or max(map(_number, claims)) > _number(self._own):
            raise TrainingError(f"Another process has taken over {self._uri}, so this one stops.")

    def _lapsed_claims(self, wait: bool) -> set[str]:
        """It watches them by its own clock, since the store's may differ."""
        first, since = self._claims.files(), time.monotonic()
        if first and not wait:
            say(f"Waiting up to {LAPSE_SECONDS:g} s to see whether the last process in {self._uri} is still running.")
        while first and time.monotonic() - since < LAPSE_SECONDS:
            time.sleep(WATCH_SECONDS)
            if (now := self._claims.files()) != first:
                if now.items() - first.items() and not wait:
                    raise UserError(f"Another process is writing to {self._uri}.")
                first, since = now, time.monotonic()
        return set(first)

    def _claim(self, lapsed: set[str]) -> bool:
        """Each writes before it looks, so of two that come together at least one sees the other."""
        self._own = f"{max(map(_number, lapsed), default=0) + 1}-{uuid.uuid4().hex}"
        self._claims.touch(self._own)
        won = self._claims.files().keys() - lapsed == {self._own}
        for name in lapsed if won else [self._own]:
            self._claims.delete(name)
        return won

    def _renew(self, released: threading.Event) -> None:
        with suppress(TrainingError):
            while not released.wait(RENEW_SECONDS):
                with suppress(OSError, UserError):
                    self.require_held(patient=False)
                    self._claims.touch(self._own, patient=False)


def _number(claim: str) -> int:
    return int(number) if (number := claim.partition("-")[0]).isdecimal() else 0
