"""The errors that end a command with one message and no traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from traceback import extract_tb


class UserError(Exception):
    """Something the user can put right. The message names the file or setting, and the cause."""


class TrainingError(Exception):
    """Training began and cannot go on."""


class LearnerLostError(TrainingError):
    """A learner's process or node has gone. Unlike other errors, starting again can cure it."""


def cause_of(error: BaseException) -> str:
    """Our own errors say it all. Another is named with the line that raised it, outside any library."""
    if isinstance(error, UserError | TrainingError):
        return str(error)
    frames = [frame for frame in extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    choices = list(choices)
    if nearest := get_close_matches(name, choices, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def first_few(items: Sequence[str], separator: str = ", ", limit: int = 5) -> str:
    shown = list(items[:limit])
    if len(items) > limit:
        shown.append(f"and {len(items) - limit} more")
    return separator.join(shown)


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
