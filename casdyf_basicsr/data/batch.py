"""A step's batch on the device, from one or several streams."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from ..utils.errors import CasdyfError

Batch = dict[str, Any]


class DeviceBatch:
    """Holds each stream's tensors in the same memory from step to step, as a CUDA graph needs."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.streams: dict[str, Batch] = {}
        self._tensors: list[Tensor] = []
        self._by_size: dict[torch.Size, list[str]] = {}

    def feed(self, streams: Mapping[str, Batch], joined: Collection[str]) -> bool:
        """Copy `streams` to the device, and return whether that took new memory. Those in `joined` must be paired."""
        self._by_size = _by_crop_size(streams, joined)
        given = [x for x in tree_leaves(dict(streams)) if isinstance(x, Tensor)]
        is_new = [x.shape for x in given] != [x.shape for x in self._tensors]
        if is_new:
            self._tensors = [self._place_for(tensor) for tensor in given]
        places = iter(self._tensors)
        self.streams = tree_map_only(Tensor, lambda x: next(places).copy_(x, non_blocking=True), dict(streams))
        return is_new

    def _place_for(self, tensor: Tensor) -> Tensor:
        """Return memory on the device for `tensor`. Floating-point values get PyTorch's default dtype."""
        dtype = None if tensor.is_floating_point() else tensor.dtype
        return torch.empty(tensor.shape, dtype=dtype, device=self.device)

    def parts(self, micro_batches: int) -> Iterator[tuple[Batch, float]]:
        """Yield what goes through the network at once, each with the number to divide its losses by.

        A part has the joined streams of one crop size under `lq`, `gt` and so on, and each stream under its own key.
        """
        counts = [sum(len(self.streams[key]["lq"]) for key in keys) for keys in self._by_size.values()]
        for index in range(micro_batches):
            streams = _chunk(self.streams, index, micro_batches)
            for keys, count in zip(self._by_size.values(), counts, strict=True):
                part = _joined([streams[key] for key in keys]) | streams
                divisor = micro_batches * sum(counts) / count
                yield part, divisor


def _by_crop_size(streams: Mapping[str, Batch], joined: Collection[str]) -> dict[torch.Size, list[str]]:
    """Group the keys in `joined` by the shape of their streams' images."""
    groups: dict[torch.Size, list[str]] = {}
    for key in joined:
        hazy = streams[key]["lq"]
        clear = streams[key]["gt"]
        if hazy.shape != clear.shape:
            raise CasdyfError(f"A batch's lq is {tuple(hazy.shape)} but its gt is {tuple(clear.shape)}.")
        groups.setdefault(hazy.shape[1:], []).append(key)
    return groups


def _chunk(value: Any, index: int, chunks: int) -> Any:
    """Return one micro-batch of a collated value: a tensor, a list of strings, or a dict or list of those."""
    if isinstance(value, Mapping):
        return {key: _chunk(item, index, chunks) for key, item in value.items()}
    if not isinstance(value, list | tuple) and not (isinstance(value, Tensor) and value.ndim):
        return value  # a constant that a subclass added
    if isinstance(value, Tensor) or all(isinstance(item, str | bytes) for item in value):
        return value[index * len(value) // chunks : (index + 1) * len(value) // chunks]
    return [_chunk(item, index, chunks) for item in value]


def _joined(batches: Sequence[Batch]) -> Batch:
    """Concatenate the batches. An entry is left out unless all of them have it, with the same shape."""
    if len(batches) == 1:
        return batches[0]
    joined: Batch = {}
    for key in batches[0]:
        values: list[Any] = [batch.get(key) for batch in batches]
        if all(isinstance(x, Tensor) and x.shape[1:] == values[0].shape[1:] for x in values):
            joined[key] = torch.cat(values)
        elif all(isinstance(x, list) and isinstance(x[0], str) for x in values):
            joined[key] = [text for texts in values for text in texts]
    return joined
