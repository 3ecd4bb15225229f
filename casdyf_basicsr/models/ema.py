"""The exponential moving average (EMA) of a network."""

import torch
from torch import Tensor, nn

from ..utils.networks import running_statistics
from .buffers import other_saved_buffers


class MovingAverage:
    """Moves `ema` toward `network`. Parameters and running statistics are averaged.

    Other buffers are copied, as in PyTorch's AveragedModel: the mean of spectral norm's unit vectors is no unit vector.
    """

    def __init__(self, ema: nn.Module, network: nn.Module, decay: float) -> None:
        self._decay = decay
        self._averages = [*ema.parameters(), *running_statistics(ema)]
        self._averaged = [*network.parameters(), *running_statistics(network)]
        self._copies = other_saved_buffers(ema)
        self._copied = other_saved_buffers(network)

    @torch.no_grad()
    def update(self, good: Tensor) -> None:
        """Follow a step. If `good` is false, the step was skipped and changed nothing."""
        changes = torch._foreach_sub(self._averaged, self._averages)
        torch._foreach_mul_(changes, good * (1 - self._decay))
        torch._foreach_add_(self._averages, changes)
        if self._copies:
            torch._foreach_copy_(self._copies, self._copied)
