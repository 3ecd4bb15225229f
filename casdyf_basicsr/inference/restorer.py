"""One home for whole-image inference: padding, precision, strips and graphs."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil
import torch
from torch import Tensor, nn

from .. import ops
from ..archs import adapt
from ..utils.allocator import reusing_freed_memory
from ..utils.errors import CasdyfError
from ..utils.modes import evaluating

_CPU_STRIP_VALUES = 3 * 2**20  # near the cache's size
_CPU_WHOLE_PIXELS = 640 * 640  # up to here the allocator reuses whole maps, and strips only add copies
_GPU_STRIP_VALUES = 2**24
_GPU_WHOLE_PIXELS = 2560 * 1600
_LIVE_MAPS = 2.6  # two full-size maps exist at once, beside the images and a strip


class Restorer:
    """Runs `network` on its own device. `exact` is for scores: float32 throughout, even on a GPU."""

    def __init__(self, network: nn.Module, exact: bool = False) -> None:
        self.network, self.exact = adapt(network), exact
        self.device = next(network.parameters(), torch.empty(0)).device
        contract = self.network.contract
        self._fast = self.device.type == "cuda" and not exact and contract.half
        as_built = contract.as_built(network)
        self._strip_channels = contract.strip_channels(network) if as_built else None
        self._replays = contract.graphs and as_built and ops.fast_gpu_path(self.device)
        self._replayed: _ReplayedForward | None = None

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
        in_strips = self._strip_channels is not None
        if self.device.type == "cpu":
            large = in_strips and hazy[:, 0].numel() > _CPU_WHOLE_PIXELS
            with reusing_freed_memory():
                return self._through_host(hazy, half) if large else self._forward(hazy.cpu(), half)
        attempts = [self._whole] if not in_strips or hazy[:, 0].numel() <= _GPU_WHOLE_PIXELS else []
        for attempt in attempts + ([self._in_strips, self._through_host] if in_strips else []):
            try:
                return attempt(hazy, half)
            except torch.OutOfMemoryError:
                self._replayed = None
        raise CasdyfError(f"{_size(hazy)} does not fit this GPU with this network; try the CPU.")

    def _in_strips(self, hazy: Tensor, half: bool) -> Tensor:
        with ops.in_strips(_GPU_STRIP_VALUES, self.device):
            return self._forward(hazy.to(self.device), half)

    def _through_host(self, hazy: Tensor, half: bool) -> Tensor:
        """In strips, with the whole maps in main memory."""
        needed = _LIVE_MAPS * hazy[:, 0].numel() * (self._strip_channels or 0) * (2 if half else 4)
        if needed > (free := psutil.virtual_memory().available):
            raise CasdyfError(f"{_size(hazy)} needs {needed / 2**30:.1f} GiB of memory; {free / 2**30:.1f} are free.")
        with ops.in_strips(_CPU_STRIP_VALUES if self.device.type == "cpu" else _GPU_STRIP_VALUES, self.device):
            return self._forward(hazy.cpu(), half)

    def _whole(self, hazy: Tensor, half: bool) -> Tensor:
        hazy = hazy.to(self.device)
        if not (half and self._replays):
            return self._forward(hazy, half)
        if self._replayed is None or self._replayed.hazy.shape != hazy.shape:
            self._replayed = _ReplayedForward(self.network, hazy)
        return self._replayed(hazy)

    def _forward(self, hazy: Tensor, half: bool) -> Tensor:
        with torch.autocast(self.device.type, torch.float16, enabled=half):
            return self.network(hazy).float()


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
    with evaluating(network), ExitStack() as stack:
        if (device := next(network.parameters(), torch.empty(0)).device).type == "cuda":
            stack.enter_context(torch.cuda.device(device))  # Triton and graphs use the current device
        yield


def _size(hazy: Tensor) -> str:
    return f"An image of {hazy.shape[3]}×{hazy.shape[2]}"
