"""Where arithmetic must not be rounded, and one cast for all the weights where it may be."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor, nn

from .backend import without_kernels
from .strips import device_for

_CUDNN: Any = torch.backends.cudnn
_MATMUL = torch.backends.cuda.matmul
_HAS_FP32_PRECISION = hasattr(_CUDNN, "conv")  # from PyTorch 2.9
_ONEDNN: Any = torch.backends.mkldnn
_ON_A_CPU = (_ONEDNN.conv, _ONEDNN.matmul) if _HAS_FP32_PRECISION else ()
# The older switches come first: they set the newer too, and stay readable for code that knows only them.
_SWITCHES: list[tuple[Any, str, object, object]] = [
    *((flags, "allow_tf32", True, False) for flags in (_CUDNN, _MATMUL)),
    *((flags, "fp32_precision", "tf32", "ieee") for flags in ((_CUDNN.conv, _MATMUL) if _HAS_FP32_PRECISION else ())),
    *((flags, "fp32_precision", rounding, "ieee") for flags in _ON_A_CPU for rounding in ("tf32", "bf16")),
]


def convolves_in_tf32() -> bool:
    return _CUDNN.conv.fp32_precision == "tf32" if _HAS_FP32_PRECISION else _CUDNN.allow_tf32


@contextmanager
def all_32_bits() -> Iterator[None]:
    """Float32 products are not rounded to TF32 or bfloat16, whatever the program has allowed."""
    with ExitStack() as stack:
        with suppress(RuntimeError):  # once a program has set `fp32_precision`, reading an older switch raises
            if torch.get_float32_matmul_precision() == "medium":
                stack.callback(torch.set_float32_matmul_precision, "medium")
                torch.set_float32_matmul_precision("highest")
        for flags, name, on, off in _SWITCHES:
            with suppress(RuntimeError):
                if getattr(flags, name) == on:
                    stack.callback(setattr, flags, name, on)
                    setattr(flags, name, off)
        yield


@contextmanager
def full_float32() -> Iterator[None]:
    """The arithmetic of reported scores: PyTorch's own operations, no TF32, and no tuning for each image size."""
    tuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        with without_kernels(), all_32_bits():
            yield
    finally:
        torch.backends.cudnn.benchmark = tuning


@contextmanager
def unrounded(x: Tensor) -> Iterator[None]:
    """No 16 bits and no TF32 in steps on `x`, for the small parts whose rounding a normalisation would magnify."""
    kind = device_for(x).type
    with torch.autocast(kind, enabled=False) if kind != "meta" else nullcontext():
        if kind == "cuda" and not torch.compiler.is_compiling():
            with all_32_bits():
                yield
        else:
            yield


class SharedCast:
    """Casts a training step's weights to 16 bits in one go, where autocast would cast each, and each gradient back.

    It learns in the first step which weights `rounded` is asked for.
    """

    current: "SharedCast | None" = None

    def __init__(self) -> None:
        self._weights: dict[int, Tensor] = {}
        self._cast: dict[int, Tensor] = {}
        self._order = torch.empty(0)  # of the values, so that the cast weights are channels-last as cuDNN wants them

    @contextmanager
    def to(self, dtype: torch.dtype) -> Iterator[None]:
        """For one forward pass and its backward pass."""
        self._cast = self._cast_all(dtype) if self._weights else {}
        SharedCast.current = self
        try:
            yield
        finally:
            SharedCast.current, self._cast = None, {}
            self._find_order()

    def get(self, weight: Tensor) -> Tensor:
        if isinstance(weight, nn.Parameter):
            self._weights[id(weight)] = weight
        return self._cast.get(id(weight), weight)

    def _find_order(self) -> None:
        weights = list(self._weights.values())
        sizes = [weight.numel() for weight in weights]
        if sum(sizes) != len(self._order):
            places = zip(torch.arange(sum(sizes), device=weights[0].device).split(sizes), weights, strict=True)
            self._order = torch.cat([_channels_last(at.view(weight.shape)).flatten() for at, weight in places])

    def _cast_all(self, dtype: torch.dtype) -> dict[int, Tensor]:
        weights = self._weights.values()
        flat, sizes = torch.cat([weight.flatten() for weight in weights]), [weight.numel() for weight in weights]
        pieces = zip(self._weights.items(), flat.index_select(0, self._order).to(dtype).split(sizes), strict=True)
        return {key: _channels_first(piece.view(_channels_last(weight).shape)) for (key, weight), piece in pieces}


def rounded(weight: Tensor, dtype: torch.dtype) -> Tensor:
    shared = SharedCast.current
    return (weight if shared is None or weight.dtype == dtype else shared.get(weight)).to(dtype)


def computing_dtype(x: Tensor) -> torch.dtype:
    """What a convolution of `x` computes in."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _channels_last(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1) if weight.ndim > 1 else weight


def _channels_first(weight: Tensor) -> Tensor:
    return weight.movedim(-1, 1) if weight.ndim > 1 else weight
