"""The whole-image result in bounded memory.

The network is a chain of local steps, between which it averages whole feature maps. Twins run each through `local`.
Inside `in_strips`, a step sees a few rows at a time, so only its inputs and outputs ever exist at full size.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from ..utils.modes import setting

Maps = TypeVar("Maps", Tensor, tuple[Tensor, Tensor])


@dataclass(frozen=True)
class _Plan:
    values: int
    device: torch.device

    def rows(self, maps: Sequence[Tensor], reach: int) -> int:
        """Return the height of a strip."""
        batch, _, _, width = maps[0].shape
        channels = max(sum(x.shape[1] for x in maps), 32)
        rows = self.values // (batch * channels * width)
        # Even, for the steps that halve the size; and tall enough that the overlap adds an eighth,
        # or a quarter in a very wide image.
        least = 16 * reach if rows >= 2 * reach else 8 * reach
        return max(rows // 2 * 2, least, 2)


_plan: ContextVar[_Plan | None] = ContextVar("strip_plan", default=None)


def in_strips(values: int, device: torch.device) -> AbstractContextManager[None]:
    """Compute on `device`, about `values` input numbers at a time. Whole feature maps stay where the image is."""
    return setting(_plan, _Plan(values, device))


def are_on() -> bool:
    return _plan.get() is not None


def device_for(x: Tensor) -> torch.device:
    """Where steps on `x` are computed, which in strips need not be where `x` is."""
    plan = _plan.get()
    return x.device if plan is None else plan.device


def strips_of(x: Tensor) -> Iterator[Tensor]:
    plan = _plan.get()
    if plan is None:
        yield x
    else:
        yield from (strip.to(plan.device) for strip in x.split(plan.rows([x], 0), 2))


def local(step: Callable[..., Maps], *maps: Tensor, reach: int = 0, into: Tensor | None = None) -> Maps:
    """Return `step(*maps)`, where an output pixel depends on inputs at most `reach` rows of the first away.

    The other feature maps and the outputs may be half or twice as tall as the first.
    In strips, the outputs go side by side into the channels of `into`. It may be an input that nothing else needs.
    """
    plan = _plan.get()
    if plan is None:
        return step(*maps)

    height = maps[0].shape[2]
    if any(2 * x.shape[2] not in (height, 2 * height, 4 * height) for x in maps):  # an odd height, halved
        return step(*maps)
    if any(x.shape[2] < height for x in maps):
        reach += reach % 2
    rows = plan.rows(maps, reach)
    if rows >= height and into is None and all(x.device == plan.device for x in maps):
        return step(*maps)
    wholes: list[Tensor] = []
    waiting: list[tuple[Tensor, Tensor]] = []  # a strip is written once the next has read the rows that they share
    for start in range(0, height, rows):
        stop = min(start + rows, height)
        top = max(start - reach, 0)
        bottom = min(stop + reach, height)
        result = step(*(_rows(x, top, bottom, height).to(plan.device) for x in maps))
        strips = [result] if isinstance(result, Tensor) else list(result)
        if not wholes:
            wholes = _wholes(strips, strips[0].shape[2] * height // bottom, maps[0].device, into)
        _write(waiting)
        waiting = [
            (_rows(whole, start, stop, height), _rows(strip, start - top, stop - top, bottom - top))
            for whole, strip in zip(wholes, strips, strict=True)
        ]
    _write(waiting)
    return cast(Maps, wholes[0] if len(wholes) == 1 else tuple(wholes))


def reach(*modules: nn.Module) -> int:
    """Return how far the convolutions of `modules` see at most: as far as they would one after another."""
    if _plan.get() is None:
        return 0  # only strips need it
    convs = [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    return sum(conv.dilation[0] * (conv.kernel_size[0] // 2) for conv in convs)


def _write(copies: list[tuple[Tensor, Tensor]]) -> None:
    for target, rows in copies:
        target.copy_(rows)


def _rows(x: Tensor, start: int, stop: int, out_of: int) -> Tensor:
    """Return the rows from `start` to `stop`, where those count as if `x` were `out_of` rows tall."""
    batch, _, height, _ = x.shape
    rows = x[:, :, start * height // out_of : stop * height // out_of]
    if batch > 1:
        return rows
    # With the whole tensor's batch stride, PyTorch no longer takes the slice for channels-last in every operation.
    return rows.as_strided(rows.shape, (rows.shape[2] * rows.stride(2), *rows.stride()[1:]))


def _wholes(strips: list[Tensor], height: int, device: torch.device, into: Tensor | None) -> list[Tensor]:
    """Return a whole feature map for each of a step's outputs. They lie side by side in one tensor."""
    first = strips[0]
    channels = [strip.shape[1] for strip in strips]
    shape = (first.shape[0], sum(channels), height, first.shape[3])
    if into is None:
        into = torch.empty(shape, dtype=first.dtype, device=device, memory_format=torch.channels_last)
    return list(into.split(channels, 1))
