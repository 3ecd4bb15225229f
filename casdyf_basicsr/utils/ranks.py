"""What the processes of a run say to each other. With one process, each call is trivial."""

import os
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

Value = TypeVar("Value")


def rank() -> int:
    return distributed.get_rank() if _launched() else 0


def world_size() -> int:
    return distributed.get_world_size() if _launched() else 1


def announced_world_size() -> int:
    """How many processes torchrun or srun has started. It is known before they are joined."""
    return int(os.environ.get("WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or 1)


def gather(value: Value) -> list[Value]:
    """Every rank's value, on every rank. It also makes the ranks wait for each other."""
    if not _launched():
        return [value]
    values: list[Any] = [None] * world_size()
    distributed.all_gather_object(values, value)
    return values


def anywhere(condition: bool) -> bool:
    """Cheap enough for every step: it runs on the CPU, and never waits for the GPU."""
    if not _launched():
        return condition
    count = torch.tensor(int(condition))
    distributed.all_reduce(count)
    return bool(count)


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


def _launched() -> bool:
    return distributed.is_available() and distributed.is_initialized()
