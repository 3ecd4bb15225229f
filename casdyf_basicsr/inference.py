"""Whole-image inference with any network: padding, precision and acceleration."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from . import fast
from .archs import adapt
from .images import overshoot, range_fault
from .utils.allocator import reuse_freed_memory
from .utils.errors import CasdyfError
from .utils.modes import evaluating

_MOST_OVERSHOOT = 10.0  # an untrained network may stray by a few units, and still gets its score
_FLIPS: tuple[list[int], ...] = ([], [3], [2], [2, 3])


class NonFiniteError(CasdyfError):
    """The network gave no picture."""

    def __init__(self, message: str = "The network's output holds NaN or infinite values.") -> None:
        super().__init__(message)


class Restorer:
    """Runs `network`, accelerated, on its own device. `exact` is for scores: float32 throughout, even on a GPU.

    `copies` is the size of a self-ensemble (Timofte et al., 2016).
    """

    def __init__(self, network: nn.Module, exact: bool = False, copies: int = 1) -> None:
        if copies not in (1, 2, 4, 8):
            raise CasdyfError(f"A self-ensemble has 1, 2, 4 or 8 copies, not {copies}.")
        self.network = adapt(fast.plain(network))
        self.exact = exact
        self.copies = copies
        self.device = next(network.parameters(), torch.empty(0)).device
        contract = self.network.contract
        self._half = self.device.type == "cuda" and not exact and contract.half
        replays = self._half and contract.graphs and fast.fast_gpu_path(self.device)
        self._replay: fast.ReplayedInference | None = None
        if replays:
            found = fast.find_changes(self.network)
            if not found.changes:
                self._replay = fast.ReplayedInference(self.network, found.unchanged)

    def __call__(self, hazy: Tensor) -> Tensor:
        """Restore N×3×H×W images in [0, 1]. The result is clamped, in float32 and on the input's device."""
        return self_ensemble(self._restore, self.copies)(hazy)

    def _restore(self, hazy: Tensor) -> Tensor:
        with torch.no_grad(), evaluating(self.network), ExitStack() as stack:
            if self.exact:
                stack.enter_context(fast.full_float32())
            if self.device.type == "cpu":
                stack.callback(reuse_freed_memory())
            attempts = [True, False] if self._half else [False]  # if float16 overflows, float32 follows
            for half in attempts:
                result = self._forward(hazy, half)
                if (overshoot(result) <= _MOST_OVERSHOOT).item():  # one wait for the GPU
                    return result.to(hazy.device).clamp(0, 1)
        if result.isfinite().all():
            raise NonFiniteError(f"The network {range_fault(result, _MOST_OVERSHOOT)}")
        raise NonFiniteError

    def _forward(self, hazy: Tensor, half: bool) -> Tensor:
        try:
            hazy = hazy.to(self.device)
            if half and self._replay:
                result = self._replay(hazy)
                if result is not None:
                    return result
            with torch.autocast(self.device.type, torch.float16, enabled=half):
                return fast.call(self.network, hazy).float()
        except torch.OutOfMemoryError:
            size = f"{hazy.shape[3]}×{hazy.shape[2]}"
            raise CasdyfError(f"An image of {size} does not fit this GPU with this network; try the CPU.") from None


def self_ensemble(restore: Callable[[Tensor], Tensor], copies: int) -> Callable[[Tensor], Tensor]:
    """Average `restore` over N×C×H×W images and their mirror images (2), upside down too (4), and transposed (8)."""

    def of_copy(images: Tensor, number: int) -> Tensor:
        flips = _FLIPS[number % 4]
        if number < 4:
            return restore(images.flip(flips).contiguous()).flip(flips)
        return restore(images.flip(flips).mT.contiguous()).mT.flip(flips)

    def averaged(images: Tensor) -> Tensor:
        return sum((of_copy(images, number) for number in range(1, copies)), restore(images)) / copies

    return restore if copies == 1 else averaged
