"""The whole-image result in bounded memory.

The network is a chain of local steps, between which it averages whole maps. It runs each step through `local`.
Inside `in_strips`, a step sees a few rows at a time, so only its inputs and outputs ever exist at full size.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import Tensor

Maps = TypeVar("Maps", Tensor, tuple[Tensor, Tensor])


@dataclass(frozen=True)
class _Plan:
    values: int
    device: torch.device

    def rows(self, x: Tensor, reach: int) -> int:
        # Even, for the steps that halve a map; and tall enough that the overlap adds a quarter at most.
        rows = self.values // (x.shape[0] * max(x.shape[1], 32) * x.shape[3])
        return max(rows // 2 * 2, 8 * reach, 2)


_plan: ContextVar[_Plan | None] = ContextVar("strip_plan", default=None)


@contextmanager
def in_strips(values: int, device: torch.device) -> Iterator[None]:
    """Compute on `device`, about `values` numbers of a map at a time. Whole maps stay where the input is."""
    token = _plan.set(_Plan(values, device))
    try:
        yield
    finally:
        _plan.reset(token)


def strips_of(x: Tensor) -> Iterator[Tensor]:
    plan = _plan.get()
    if plan is None:
        yield x
    else:
        yield from (strip.to(plan.device) for strip in x.split(plan.rows(x, 0), 2))


def local(step: Callable[..., Maps], *maps: Tensor, reach: int = 0) -> Maps:
    """`step(*maps)`, where an output pixel depends on inputs no more than `reach` rows of the first map away.

    The other maps and the outputs may be half or twice as tall as the first.
    """
    plan = _plan.get()
    if plan is None:
        return step(*maps)

    height = maps[0].shape[2]
    reach += reach % 2
    rows = plan.rows(maps[0], reach)
    wholes: list[Tensor] = []
    for start in range(0, height, rows):
        stop = min(start + rows, height)
        top, bottom = max(start - reach, 0), min(stop + reach, height)
        result = step(*(_rows(x, top, bottom, height).to(plan.device) for x in maps))
        strips = [result] if isinstance(result, Tensor) else list(result)
        if rows >= height:
            wholes = [strip.to(maps[0].device) for strip in strips]
            break
        wholes = wholes or [_whole(strip, strip.shape[2] * height // bottom, maps[0].device) for strip in strips]
        for whole, strip in zip(wholes, strips, strict=True):
            _rows(whole, start, stop, height).copy_(_rows(strip, start - top, stop - top, bottom - top))
    return cast(Maps, wholes[0] if len(wholes) == 1 else tuple(wholes))


def _rows(x: Tensor, start: int, stop: int, out_of: int) -> Tensor:
    batch, channels, height, width = x.shape
    rows = x[:, :, start * height // out_of : stop * height // out_of]
    if batch > 1:
        return rows
    # With the whole map's batch stride, PyTorch no longer takes the slice for channels-last in every operation.
    return rows.as_strided(rows.shape, (channels * rows.shape[2] * width, *rows.stride()[1:]))


def _whole(strip: Tensor, height: int, device: torch.device) -> Tensor:
    shape = (*strip.shape[:2], height, strip.shape[3])
    return torch.empty(shape, dtype=strip.dtype, device=device, memory_format=torch.channels_last)
