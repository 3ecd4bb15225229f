"""Progress bars, on standard error."""

from collections.abc import Iterable
from typing import TypeVar

import rich.progress
from rich.console import Console
from rich.markup import escape

Step = TypeVar("Step")


def track(steps: Iterable[Step], description: str, total: int | None = None) -> Iterable[Step]:
    return rich.progress.track(steps, escape(description), total, console=Console(stderr=True))
