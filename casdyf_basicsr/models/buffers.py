"""What a forward pass changes beside the gradient, kept so that it can be undone, and shared among the ranks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..utils.networks import running_statistics


class _Slot(NamedTuple):
    """A buffer, with the place where its module keeps it."""

    module: nn.Module
    name: str
    tensor: Tensor


class Buffers:
    """Holds each buffer's value from before a step and from after it, in one flat tensor for each dtype.

    The new values of `averaged` are to be averaged over the ranks. For the others, rank 0's hold, as they do under
    DistributedDataParallel.
    """

    def __init__(self, averaged: Sequence[Tensor], others: Sequence[Tensor] = (), slots: Sequence[_Slot] = ()) -> None:
        self.averaged = list(averaged)
        self._slots = slots
        dtypes = dict.fromkeys(tensor.dtype for tensor in others)  # in the same order on every rank
        groups = [self.averaged, *([tensor for tensor in others if tensor.dtype == dtype] for dtype in dtypes)]
        self._groups = [group for group in groups if group]
        self._old = [torch.cat([tensor.flatten() for tensor in group]) for group in self._groups]
        self._new = [flat.clone() for flat in self._old]

    @classmethod
    def of(cls, network: nn.Module) -> "Buffers":
        averaged = running_statistics(network)
        known = set(map(id, averaged))
        others = [buffer for buffer in network.buffers() if id(buffer) not in known]
        return cls(averaged, others, list(_saved_slots(network)))

    def hold_averaged_in(self, place: Tensor) -> None:
        if self.averaged:
            self._new[0] = place

    @property
    def not_averaged(self) -> list[Tensor]:
        """The new values of the other buffers."""
        return self._new[1:] if self.averaged else self._new

    def before_forward(self) -> None:
        self._copy_to(self._old)

    def after_forward(self) -> None:
        self._copy_to(self._new)

    def undo_forward(self) -> None:
        self.follow_assignments()
        self._copy_from(self._old)

    def after_recomputing(self) -> None:
        """Undo what a second forward pass did."""
        self._copy_from(self._new)

    @torch.no_grad()
    def follow_assignments(self) -> None:
        """Turn each `self.buffer = value` of the network into an update in place, which the step and a graph can see.

        Call it after the backward pass, which may need the earlier value. A value of another shape is left alone.
        """
        found = False
        for module, name, tensor in self._slots:
            assigned = module._buffers.get(name)
            if assigned is not tensor and assigned is not None and assigned.shape == tensor.shape:
                module._buffers[name] = tensor.copy_(assigned)
                found = True
        if found:
            self.after_forward()

    @torch.no_grad()
    def keep_if(self, good: Tensor) -> None:
        # In place, so that between two steps the old values are the current ones, as `undo_forward` needs.
        for old, new in zip(self._old, self._new, strict=True):
            torch.where(good, new, old, out=old)
        self._copy_from(self._old)

    @torch.no_grad()
    def _copy_to(self, flats: list[Tensor]) -> None:
        for tensors, flat in zip(self._groups, flats, strict=True):
            torch.cat([x if x.ndim == 1 else x.reshape(-1) for x in tensors], out=flat)

    @torch.no_grad()
    def _copy_from(self, flats: list[Tensor]) -> None:
        for tensors, flat in zip(self._groups, flats, strict=True):
            torch._foreach_copy_(tensors, views(flat, tensors))


def other_saved_buffers(network: nn.Module) -> list[Tensor]:
    """Return the buffers that a checkpoint holds beside `running_statistics`."""
    statistics = set(map(id, running_statistics(network)))
    return [slot.tensor for slot in _saved_slots(network) if id(slot.tensor) not in statistics]


def _saved_slots(network: nn.Module) -> Iterator[_Slot]:
    """A buffer that is not persistent is usually a cache, which depends on the last input."""
    for module in network.modules():
        for name, tensor in module.named_buffers(recurse=False):
            if name not in module._non_persistent_buffers_set:
                yield _Slot(module, name, tensor)


def views(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]
