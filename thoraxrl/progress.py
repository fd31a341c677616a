"""Progress on standard error: bars in a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LOG_INTERVAL_SECONDS = 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def warn(*messages: str) -> None:
    for message in messages:
        say(f"Warning: {message}")


@contextmanager
def progress_bar(description: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each unit of work."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    )
    task_id = bar.add_task(description, total=total, completed=done)
    last_logged = time.monotonic()

    def advance() -> None:
        nonlocal last_logged
        bar.advance(task_id)
        if not console.is_terminal and time.monotonic() - last_logged > LOG_INTERVAL_SECONDS:
            last_logged = time.monotonic()
            task = bar.tasks[0]
            if task.time_remaining is not None:
                left = timedelta(seconds=task.time_remaining)
                say(f"{description}: {task.completed:.0f}/{total}, {left} left")

    with bar:
        yield advance


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance()
