"""A run's best scores, and keeping `net_g_best.pth` true to them.

Records are `{set: {metric: {"value": ..., "iter": ...}}}`. The first metric of the first set chose the file.
"""

import logging
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..utils import ranks
from ..weights import DamagedFileError, read_tensors
from .files import RunFiles, unused

logger = logging.getLogger("basicsr")
Records = dict[str, dict[str, dict[str, Any]]]


class BestScores:
    def __init__(self, files: RunFiles) -> None:
        self.files = files
        self.records: Records = {}

    def note(
        self, name: str, scores: Mapping[str, float], lower: Collection[str], step: int, is_first: bool
    ) -> Records | None:
        """Record the set `name`'s scores. For the metrics in `lower`, less is better.

        If these weights are the new best, return the record to save with them.
        """
        choosing = next(iter(scores), None) if is_first else None
        if choosing is not None and (name, choosing) != chooser(self.records):  # no record compares with this score
            self.records = {}
            if ranks.rank() == 0:
                archive_best(self.files, step)
        records = self.records.setdefault(name, {})
        chosen = None
        for metric, value in scores.items():
            sign = -1 if metric in lower else 1
            if not math.isnan(value) and (metric not in records or sign * value > sign * records[metric]["value"]):
                records[metric] = {"value": value, "iter": step}
                if metric == choosing:
                    chosen = {name: {metric: records[metric]}}
        return chosen


def chooser(records: Records) -> tuple[str, str] | None:
    """The set and metric that chose the file."""
    return next(((name, metric) for name, metrics in records.items() for metric in metrics), None)


def _with_chooser(records: Records, name: str, metric: str, record: dict[str, Any]) -> Records:
    others = {key: value for key, value in records.get(name, {}).items() if key != metric}
    return {name: {metric: record, **others}} | {key: value for key, value in records.items() if key != name}


def best_as_of(files: RunFiles, step: int, records: Records, keep_later: bool) -> tuple[Records, Path | None]:
    """The records to go on with from the state of `step`, and the file with their weights.

    The best file may be newer than the state. After a crash it stays the best (`keep_later`), and tells its own score.
    After a rollback it belongs to the abandoned steps.
    """
    saved = _read(files.checkpoint("best"))
    if saved is not None and (keep_later or saved.get("iter", 0) <= step):
        if chosen := chooser(saved.get("best", {})):
            records = _with_chooser(records, *chosen, saved["best"][chosen[0]][chosen[1]])
        return records, files.checkpoint("best")
    if chosen := chooser(records):
        best_step = records[chosen[0]][chosen[1]]["iter"]
        if _read(files.checkpoint(best_step)) is not None:
            return records, files.checkpoint(best_step)
        logger.warning(f"The best weights up to here, of step {best_step}, are gone. The best scores start afresh.")
    return {}, None


def archive_best(files: RunFiles, step: int | None = None) -> None:
    """Keep the best file under another name, as its score no longer counts. One from `step` needs no keeping."""
    path = files.checkpoint("best")
    if (saved := _read(path)) is not None and saved.get("iter") != step:
        kept = path.rename(unused(path.with_name(f"net_g_best_{saved.get('iter', 0)}"), ".pth"))
        logger.warning(f"The best scores start afresh. The weights that were best until now are {kept}.")


def _read(path: Path) -> dict[str, Any] | None:
    try:
        return read_tensors(path)
    except DamagedFileError:
        return None
