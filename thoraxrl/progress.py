"""Progress on standard error: bars in a terminal, an occasional line in a log."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

FIRST_LINE_SECONDS, LOG_INTERVAL_SECONDS = 10, 30

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def warn(*messages: str) -> None:
    for message in messages:
        say(f"Warning: {message}")


@contextmanager
def progress_bar(
    description: str, total: int, done: int = 0, after: float = 0, shown: bool = True
) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each unit of work. The time left also counts the units that come `after`."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn(f"{{task.completed:.0f}}/{total}"),
        TimeRemainingColumn(),
        TextColumn("left"),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not (shown and console.is_terminal),
    )
    task_id = bar.add_task(description, total=total + after, completed=done)
    next_line = time.monotonic() + FIRST_LINE_SECONDS

    def advance() -> None:
        nonlocal next_line
        bar.advance(task_id)
        if shown and not console.is_terminal and time.monotonic() > next_line:
            task = bar.tasks[0]
            if task.time_remaining is not None:
                next_line = time.monotonic() + LOG_INTERVAL_SECONDS
                say(f"{description}: {task.completed:.0f}/{total}, {timedelta(seconds=task.time_remaining)} left")

    with bar:
        yield advance


def track[Item](items: Iterable[Item], description: str, total: int) -> Iterator[Item]:
    with progress_bar(description, total) as advance:
        for item in items:
            yield item
            advance()
