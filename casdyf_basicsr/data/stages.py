"""The settings that step during a run. `LoaderSettings.stages` makes them from an option file."""

from collections.abc import Sequence
from typing import NamedTuple


class Stage(NamedTuple):
    first_step: int
    batch: int
    """Images on each rank."""
    crop: tuple[int, int] | None = None
    """Height and width. None leaves the set's own `gt_size`."""
    image_scale: float | None = None
    frozen_batch_norm: bool = False


def stage_at(stages: Sequence[Stage], step: int) -> Stage:
    return [stage for stage in stages if stage.first_step <= step][-1]


def position_key(key: str) -> str:
    """Return the key of a training state that counts the samples used from `datasets.KEY`."""
    return key.replace("train", "position", 1)
