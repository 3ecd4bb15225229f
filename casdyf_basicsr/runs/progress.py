"""A run's `progress.csv`: its scores, and the seconds that it had trained for at each checkpoint and validation."""

import csv
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..utils.errors import CasdyfError, one_line
from ..utils.tables import write_csv

FILE = "progress.csv"


class Point(NamedTuple):
    step: int
    seconds: float
    score: str = ""
    """`SET/METRIC`, or empty for a checkpoint."""
    value: float | None = None


def read_progress(root: Path) -> list[Point]:
    """Return the points of the run in `root`. One from an older release has none."""
    if not (path := root / FILE).exists():
        return []
    try:
        rows = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))[1:]
        return [Point(int(step), float(seconds), name, float(x) if x else None) for step, seconds, name, x in rows]
    except (OSError, ValueError) as error:
        raise CasdyfError(f"{path} is damaged: {one_line(error)}. Delete it to lose only the curves.") from error


class Progress:
    """Writes a run's points, and keeps the clock that counts its training alone."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._points: list[Point] = []
        self._began = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def continue_from(self, root: Path, step: int) -> None:
        """Take over the points up to `step` of the run in `root`, and the time that they took."""
        self._points = [point for point in read_progress(root) if point.step <= step]
        self._began = time.monotonic() - max((point.seconds for point in self._points), default=0)

    def add(self, step: int, seconds: float, scores: Mapping[str, float]) -> None:
        """Add a validation's `scores`, or a checkpoint if there are none. A score from before a resumption is replaced.

        The clock is set back to `seconds`, since validating and saving are no training.
        """
        rounded = round(seconds, 3)
        added = [Point(step, rounded, name, value) for name, value in scores.items()] or [Point(step, rounded)]
        replaced = {*scores, ""}
        self._points = [point for point in self._points if point.step != step or point.score not in replaced] + added
        write_csv(self._root / FILE, [point._asdict() for point in self._points])
        self._began = time.monotonic() - seconds
