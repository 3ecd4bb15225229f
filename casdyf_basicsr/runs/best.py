"""A run's best scores, and keeping `net_g_best.pth` true to them.

Records are `{set: {metric: {"value": ..., "iter": ...}}}`. The first metric of the first set chose the file.
"""

import logging
import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ..weights import DamagedFileError, read_tensors
from .files import RunFiles, unused

logger = logging.getLogger("basicsr")
Records = dict[str, dict[str, dict[str, Any]]]


def chooser(records: Records) -> tuple[str, str] | None:
    """The set and metric that chose the file."""
    return next(((name, metric) for name, metrics in records.items() for metric in metrics), None)


def with_chooser(records: Records, name: str, metric: str, record: dict[str, Any]) -> Records:
    others = {key: value for key, value in records.get(name, {}).items() if key != metric}
    return {name: {metric: record, **others}} | {key: value for key, value in records.items() if key != name}


def beaten(records: Mapping[str, Mapping[str, Any]], scores: Mapping[str, float], lower: Collection[str]) -> list[str]:
    """The metrics whose score beats one set's `records`. For those in `lower`, less is better."""

    def beats(metric: str, value: float) -> bool:
        best = records[metric]["value"]
        return value < best if metric in lower else value > best

    return [m for m, value in scores.items() if not math.isnan(value) and (m not in records or beats(m, value))]


def best_as_of(files: RunFiles, step: int, records: Records, keep_later: bool) -> tuple[Records, Path | None]:
    """The records to go on with from the state of `step`, and the file with their weights.

    The best file may be newer than the state. After a crash it stays the best (`keep_later`), and tells its own score.
    After a rollback it belongs to the abandoned steps.
    """
    saved = _read(files.checkpoint("best"))
    if saved is not None and (keep_later or saved.get("iter", 0) <= step):
        if chosen := chooser(saved.get("best", {})):
            records = with_chooser(records, *chosen, saved["best"][chosen[0]][chosen[1]])
        return records, files.checkpoint("best")
    if chosen := chooser(records):
        best_step = records[chosen[0]][chosen[1]]["iter"]
        if _read(files.checkpoint(best_step)) is not None:
            return records, files.checkpoint(best_step)
        logger.warning(f"The best weights up to here, of step {best_step}, are gone. The best scores start afresh.")
    return {}, None


def retire(files: RunFiles, step: int | None = None) -> None:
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
