"""Padding images to the sizes that a network takes."""

import torch
from torch import Tensor


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Reflect the bottom and right edges, as often as it takes: `F.pad` fails on a side shorter than its padding."""
    for axis in (2, 3):
        size = x.shape[axis]
        # While exporting, the size is a symbol and the padding must stay in the graph.
        if isinstance(size, int) and size % multiple == 0:
            continue
        period = torch.full((), torch.sym_max(2 * size - 2, 1), dtype=torch.long, device=x.device)
        phase = torch.arange((size + multiple - 1) // multiple * multiple, device=x.device) % period
        x = x.index_select(axis, torch.minimum(phase, period - phase))
    return x
