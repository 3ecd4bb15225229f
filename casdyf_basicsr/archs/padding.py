"""Padding images to the sizes that a network takes."""

from typing import Any

import torch
from torch import Tensor


def padded_side(side: int, multiple: int, smallest: int = 1) -> Any:
    """Return the length that a side is padded to. While exporting, it is a symbol."""
    return (torch.sym_max(side, smallest) + multiple - 1) // multiple * multiple


def pad_to_multiple(x: Tensor, multiple: int, smallest: int = 1) -> Tensor:
    """Reflect the bottom and right edges."""
    for axis in (2, 3):
        size = x.shape[axis]
        padded = padded_side(size, multiple, smallest)
        # While exporting, the size is a symbol and the padding must stay in the graph.
        if not (multiple == smallest == 1 or (isinstance(size, int) and size == padded)):
            x = reflect(x, axis, 0, padded)
    return x


def reflect(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    """Return these positions along `axis`, reflected as often as it takes. `F.pad` fails beyond one reflection."""
    period = torch.full((1,), torch.sym_max(2 * x.shape[axis] - 2, 1), dtype=torch.long, device=x.device)
    positions = torch.arange(start, stop, device=x.device)
    phase = (positions.abs() if start else positions) % period
    return x.index_select(axis, torch.minimum(phase, period - phase))
