"""Collective operations among a run's ranks. Without a process group, each is trivial."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")
_ENOUGH_IMAGES = 8  # for BatchNorm on one rank. It is the paper's whole batch.


def rank() -> int:
    return distributed.get_rank() if _launched() else 0


def world_size() -> int:
    return distributed.get_world_size() if _launched() else 1


def announced_world_size() -> int:
    """Return the number of ranks that torchrun or srun has started, even before the process group exists."""
    return int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)


def wants_sync_batch_norm(setting: Literal["auto"] | bool, images_at_a_time: int, world_size: int) -> bool:
    """Resolve `train.sync_batch_norm`. `images_at_a_time` go through one rank's network together."""
    return world_size > 1 and (images_at_a_time < _ENOUGH_IMAGES if setting == "auto" else bool(setting))


def gather(value: Value) -> list[Value]:
    """Return every rank's value, on every rank. It is a barrier too."""
    if not _launched():
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def anywhere(condition: bool) -> bool:
    """Return whether `condition` holds on any rank. It runs on the CPU, and never waits for the GPU."""
    return each_anywhere([condition])[0]


def each_anywhere(conditions: Sequence[bool]) -> list[bool]:
    """Like `anywhere`, for many conditions in one exchange."""
    if not _launched():
        return list(conditions)
    counts = torch.tensor(conditions, dtype=torch.int32)
    sum_(counts)
    return counts.bool().tolist()


def sum_(tensor: Tensor) -> None:
    if _launched():
        distributed.all_reduce(tensor)


def average_(tensor: Tensor) -> None:
    if _launched():
        distributed.all_reduce(tensor)
        tensor /= world_size()


def copy_from_first_(tensors: Iterable[Tensor]) -> None:
    if _launched():
        for tensor in tensors:
            distributed.broadcast(tensor, 0)


@torch.no_grad()
def adopt_first_ranks_(tensors: Sequence[Tensor]) -> Tensor:
    """Overwrite `tensors` with rank 0's, in one exchange. Return by what share of their norm they changed."""
    own = torch.cat([tensor.reshape(-1) for tensor in tensors])
    first = own.clone()
    copy_from_first_([first])
    pieces = first.split([tensor.numel() for tensor in tensors])
    torch._foreach_copy_(list(tensors), [piece.view(x.shape) for piece, x in zip(pieces, tensors, strict=True)])
    return (own - first).norm() / first.norm()


def _launched() -> bool:
    return distributed.is_available() and distributed.is_initialized()
