"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

from collections.abc import Iterable, Iterator, Sized
from datetime import timedelta
from time import monotonic
from typing import TypeVar

import rich.progress
from rich.console import Console
from rich.markup import escape

Step = TypeVar("Step")
_SECONDS_BETWEEN_LINES = 30


def track(steps: Iterable[Step], description: str, total: int | None = None) -> Iterable[Step]:
    """Return `steps`, in a form that shows the progress while it is iterated."""
    console = Console(stderr=True)
    if not (console.is_interactive or console.is_jupyter):  # there, rich shows its bar only at the end
        total = len(steps) if isinstance(steps, Sized) else total
        steps = _with_lines(steps, description, total, console)
    return rich.progress.track(steps, escape(description), total, console=console)


def _with_lines(steps: Iterable[Step], description: str, total: int | None, console: Console) -> Iterator[Step]:
    last_time = monotonic()
    last_done = 0
    for done, step in enumerate(steps, 1):
        yield step
        seconds = monotonic() - last_time
        if seconds >= _SECONDS_BETWEEN_LINES and done != total:
            line = f"{description}: {done}"
            if total and done < total:  # at the latest pace, since a resumed job's first steps are quick
                left = timedelta(seconds=round(seconds / (done - last_done) * (total - done)))
                line += f" of {total}, about {left} left"
            console.out(line, highlight=False)
            last_time += seconds
            last_done = done
