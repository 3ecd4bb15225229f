"""One home for whole-image inference: padding, precision, strips and graphs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from .. import ops
from ..archs import CasDyFNet
from ..errors import CasdyfError, one_line
from ..images import to_array, to_tensor

_CPU_STRIP_VALUES = 2**21  # fits the cache, which also makes strips the quicker way
_GPU_STRIP_VALUES = 2**24
_GPU_WHOLE_PIXELS = 2560 * 1600
_LIVE_MAPS = 3.7  # three full-size maps exist at once, beside the images and a strip


def pick_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise CasdyfError(f"Cannot use the device {name!r}: {one_line(error)}") from error


def dehaze(network: nn.Module, image: np.ndarray) -> np.ndarray:
    """Dehaze an H×W×3 RGB array (uint8, uint16, or float in [0, 1]). The result has its shape and type."""
    return Restorer(network).restore_array(image)


class Restorer:
    """Runs `network` on its own device. `exact` is for scores: float32 throughout, even on a GPU."""

    def __init__(self, network: nn.Module, exact: bool = False) -> None:
        self.network, self.exact = network, exact
        self.device = next(network.parameters(), torch.empty(0)).device
        self._fast = self.device.type == "cuda" and not exact and isinstance(network, CasDyFNet)
        self._replayed: _ReplayedForward | None = None

    def restore_array(self, image: np.ndarray) -> np.ndarray:
        image = np.asarray(image)
        if image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
            raise CasdyfError(f"Expected an H×W×3 RGB array, not one of shape {image.shape}.")
        in_unit_range = image.dtype.kind == "f" and image.min() > -0.5 and image.max() < 1.5
        if image.dtype not in (np.uint8, np.uint16) and not in_unit_range:
            span = f"{image.dtype} from {image.min()} to {image.max()}"
            raise CasdyfError(f"Expected uint8, uint16 or floats in [0, 1], not {span}.")
        return to_array(self(to_tensor(image)[None])[0], image.dtype)

    def __call__(self, hazy: Tensor) -> Tensor:
        """N×3×H×W in [0, 1], to the clamped float32 result on the input's device."""
        with torch.no_grad(), _evaluating(self.network), ExitStack() as stack:
            if self.exact:
                stack.enter_context(ops.full_float32())
            result = self._in_available_memory(hazy, half=self._fast)
            finite = result.isfinite().all().item()
            if not finite and self._fast:  # float16 overflowed
                result = self._in_available_memory(hazy, half=False)
                finite = result.isfinite().all().item()
        if not finite:
            raise NonFiniteError("The network's output holds NaN or infinite values.")
        return result.to(hazy.device).clamp(0, 1)

    def _in_available_memory(self, hazy: Tensor, half: bool) -> Tensor:
        in_strips = isinstance(self.network, CasDyFNet) and self.network.works_in_strips
        if self.device.type == "cpu":
            return self._through_host(hazy, _CPU_STRIP_VALUES, half) if in_strips else self._forward(hazy.cpu(), half)
        try:
            if not in_strips or hazy[:, 0].numel() <= _GPU_WHOLE_PIXELS:
                return self._whole(hazy.to(self.device), half)
            with ops.in_strips(_GPU_STRIP_VALUES, self.device):
                return self._forward(hazy.to(self.device), half)
        except torch.OutOfMemoryError:
            self._replayed = None
            if not in_strips:
                raise CasdyfError(f"{_size(hazy)} does not fit this GPU with this network; try the CPU.") from None
        return self._through_host(hazy, _GPU_STRIP_VALUES, half)

    def _through_host(self, hazy: Tensor, strip_values: int, half: bool) -> Tensor:
        assert isinstance(self.network, CasDyFNet)
        needed = _LIVE_MAPS * hazy[:, 0].numel() * self.network.settings.width * (2 if half else 4)
        if needed > (free := psutil.virtual_memory().available):
            raise CasdyfError(f"{_size(hazy)} needs {needed / 2**30:.1f} GiB of memory; {free / 2**30:.1f} are free.")
        with ops.in_strips(strip_values, self.device):
            return self._forward(hazy.cpu(), half)

    def _whole(self, hazy: Tensor, half: bool) -> Tensor:
        if not (half and ops.fast_gpu_path()):
            return self._forward(hazy, half)
        if self._replayed is None or self._replayed.hazy.shape != hazy.shape:
            self._replayed = _ReplayedForward(self.network, hazy)
        return self._replayed(hazy)

    def _forward(self, hazy: Tensor, half: bool) -> Tensor:
        with torch.autocast(self.device.type, torch.float16, enabled=half):
            result = _full_size_output(self.network(ops.pad_to_multiple(hazy, self._multiple)))
        return result[:, :, : hazy.shape[2], : hazy.shape[3]].float()

    @cached_property
    def _multiple(self) -> int:
        """What the sides must be a multiple of. BasicSR's networks don't say, so they are tried."""
        if isinstance(self.network, CasDyFNet):
            return 1
        window, failure = getattr(self.network, "window_size", 1), ""
        for multiple in (window * 2**power for power in range(8)):
            side = (64 // multiple | 1) * multiple
            try:
                output = _full_size_output(self.network(torch.zeros(1, 3, side, side, device=self.device)))
            except (RuntimeError, AssertionError, ValueError) as error:
                failure = one_line(error)
                continue
            if output.shape == (1, 3, side, side):
                return multiple
            failure = f"3×{side}×{side} became {'×'.join(map(str, output.shape[1:]))}"
        raise CasdyfError(f"{type(self.network).__name__} must return an RGB image of its input's size: {failure}.")


class NonFiniteError(CasdyfError):
    """The network gave no picture."""


class _ReplayedForward:
    """Float16 inference at one size, which a second image of that size turns into a CUDA graph."""

    def __init__(self, network: nn.Module, like: Tensor) -> None:
        self.hazy = hazy = torch.empty_like(like)
        self._result = result = torch.empty_like(like)

        def forward() -> None:
            with torch.autocast("cuda", torch.float16, cache_enabled=False):
                result.copy_(network(hazy))

        self._run = ops.Replayed(forward)

    def __call__(self, hazy: Tensor) -> Tensor:
        self.hazy.copy_(hazy)
        self._run()
        return self._result


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    with ExitStack() as stack:
        if network.training:
            stack.callback(network.train)
            network.eval()
        if (device := next(network.parameters(), torch.empty(0)).device).type == "cuda":
            stack.enter_context(torch.cuda.device(device))  # Triton and graphs use the current device
        yield


def _full_size_output(output: Tensor | list[Tensor]) -> Tensor:
    return output if isinstance(output, Tensor) else output[-1]


def _size(hazy: Tensor) -> str:
    return f"An image of {hazy.shape[3]}×{hazy.shape[2]}"
