"""Computing in true float32 for a while."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import torch

from .modes import shared_by_threads

_CUDNN: Any = torch.backends.cudnn
_MATMUL = torch.backends.cuda.matmul
_HAS_FP32_PRECISION = hasattr(_CUDNN, "conv")  # from PyTorch 2.9
_ONEDNN: Any = torch.backends.mkldnn


class _Switch(NamedTuple):
    """A flag of PyTorch's, with the value that rounds float32 products and the value that doesn't."""

    backend: Any
    name: str
    rounding: object
    exact: object


def _switches() -> list[_Switch]:
    # The older switches come first: they set the newer too, and stay readable for code that knows only them.
    switches = [_Switch(backend, "allow_tf32", True, False) for backend in (_CUDNN, _MATMUL)]
    if _HAS_FP32_PRECISION:
        for backend in (_CUDNN.conv, _MATMUL):
            switches.append(_Switch(backend, "fp32_precision", "tf32", "ieee"))
        for backend in (_ONEDNN.conv, _ONEDNN.matmul):  # on a CPU
            switches.append(_Switch(backend, "fp32_precision", "tf32", "ieee"))
            switches.append(_Switch(backend, "fp32_precision", "bf16", "ieee"))
    return switches


_SWITCHES = _switches()


def convolves_in_tf32() -> bool:
    return _CUDNN.conv.fp32_precision == "tf32" if _HAS_FP32_PRECISION else _CUDNN.allow_tf32


@shared_by_threads
def without_tf32() -> Iterator[None]:
    """Keep float32 products from being rounded to TF32 or bfloat16, whatever the program has allowed."""
    with ExitStack() as stack:
        with suppress(RuntimeError):  # once a program has set `fp32_precision`, reading an older switch raises
            if torch.get_float32_matmul_precision() == "medium":
                stack.callback(torch.set_float32_matmul_precision, "medium")
                torch.set_float32_matmul_precision("highest")
        for backend, name, rounding, exact in _SWITCHES:
            with suppress(RuntimeError):
                if getattr(backend, name) == rounding:
                    stack.callback(setattr, backend, name, rounding)
                    setattr(backend, name, exact)
        yield


@contextmanager
def in_float32(device: torch.device) -> Iterator[None]:
    """Turn autocast and TF32 off, for the small parts whose rounding a normalisation would magnify."""
    with torch.autocast(device.type, enabled=False) if device.type != "meta" else nullcontext():
        if device.type == "cuda" and not torch.compiler.is_compiling():
            with without_tf32():
                yield
        else:
            yield
