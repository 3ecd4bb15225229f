"""Casting weights to 16 bits."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from ...utils.modes import setting

_current: ContextVar["SharedCast | None"] = ContextVar("shared_cast", default=None)


class SharedCast:
    """Casts a training step's weights to 16 bits in one go, where autocast would cast each, and each gradient back.

    It learns in the first step which weights `cast_weight` is asked for. That step casts them one by one, and gives
    the same bits as a later step would, so that a resumed run ends where an unbroken one does.
    """

    def __init__(self) -> None:
        self._weights: dict[int, Tensor] = {}
        self._cast: dict[int, Tensor] = {}
        self._order = torch.empty(0)  # of the values, so that the cast weights are channels-last as cuDNN wants them

    @contextmanager
    def to(self, dtype: torch.dtype) -> Iterator[None]:
        """For one forward pass and its backward pass."""
        self._cast = self._cast_all(dtype) if self._weights else {}
        try:
            with setting(_current, self):
                yield
        finally:
            self._cast = {}
            self._find_order()

    def get(self, weight: Tensor, dtype: torch.dtype) -> Tensor:
        if isinstance(weight, nn.Parameter) and id(weight) not in self._cast:
            self._weights[id(weight)] = weight
            self._cast[id(weight)] = _cast_alone(weight, dtype)
        return self._cast.get(id(weight), weight)

    def _find_order(self) -> None:
        if sum(weight.numel() for weight in self._weights.values()) != len(self._order):
            # Odd sizes go last, so that the other weights start at addresses as aligned as cuDNN wants.
            self._weights = dict(sorted(self._weights.items(), key=lambda item: -math.gcd(item[1].numel(), 16)))
            weights = list(self._weights.values())
            sizes = [weight.numel() for weight in weights]
            places = zip(torch.arange(sum(sizes), device=weights[0].device).split(sizes), weights, strict=True)
            self._order = torch.cat([_channels_last(at.view(weight.shape)).flatten() for at, weight in places])

    def _cast_all(self, dtype: torch.dtype) -> dict[int, Tensor]:
        weights = self._weights.values()
        flat = torch.cat([weight.flatten() for weight in weights])
        sizes = [weight.numel() for weight in weights]
        pieces = zip(self._weights.items(), flat.index_select(0, self._order).to(dtype).split(sizes), strict=True)
        return {key: _channels_first(piece.view(_channels_last(weight).shape)) for (key, weight), piece in pieces}


def cast_weight(weight: Tensor, dtype: torch.dtype) -> Tensor:
    shared = _current.get()
    if shared is not None and weight.dtype != dtype:
        weight = shared.get(weight, dtype)
    return weight.to(dtype)


def computing_dtype(x: Tensor) -> torch.dtype:
    """Return the type that a convolution of `x` computes in."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _cast_alone(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Cast to the layout of `_cast_all`. PyTorch picks a convolution's kernel by it, and each rounds in its own way."""
    with torch.inference_mode(False), torch.enable_grad():  # a later use in this pass may need the gradient
        return _channels_first(_channels_last(weight).to(dtype, memory_format=torch.contiguous_format))


def _channels_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1) if weight.ndim > 1 else weight


def _channels_first(weight: Tensor) -> Tensor:
    return weight.movedim(-1, 1) if weight.ndim > 1 else weight
