"""The optimisers' step, with loss scaling, clipping and the EMA. It is skipped if a loss or gradient is not finite.

With Adam every choice is made on the device, so nothing waits for the GPU and the update can be a CUDA graph.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from ..utils import ranks
from ..utils.network_keys import suffix
from .buffers import Buffers, views
from .ema import MovingAverage
from .optimizers import Optimizer
from .settings import TrainSettings

MOST_LOSSES = 64
_FIRST_LOSS_SCALE = 2.0**12
_LOSS_SCALE_RANGE = (2.0**-8, 2.0**24)
_GOOD_STEPS_TO_DOUBLE = 2000
_COUNTERS = ("loss_scale", "good_steps", "skipped", "skipped_in_a_row")


class GuardedUpdate:
    """Updates the trained networks from `bucket`: the losses, the statistics and the gradient, in one all-reduce."""

    def __init__(
        self,
        networks: Mapping[str, nn.Module],
        ema: nn.Module | None,
        own: Sequence[Tensor],
        settings: TrainSettings,
        scales_loss: bool,
    ) -> None:
        self.settings = settings
        self.scales_loss = scales_loss
        self.optimizers = {
            name: Optimizer(networks[name], section, f"train.optim_{name}")
            for name, section in settings.optimizers.items()
        }
        self.buffers = {name: Buffers.of(networks[name]) for name in self.optimizers}
        self.own_buffers = Buffers(own)
        self.all_buffers = [*self.buffers.values(), self.own_buffers]
        self.parameters = [parameter for optimizer in self.optimizers.values() for parameter in optimizer.parameters]
        device = self.parameters[0].device

        statistics = [sum(x.numel() for x in buffers.averaged) for buffers in self.all_buffers]
        gradients = [sum(x.numel() for x in optimizer.parameters) for optimizer in self.optimizers.values()]
        self.bucket = torch.zeros(MOST_LOSSES + sum(statistics) + sum(gradients), device=device)
        self.losses, self._statistics, self.gradient = self.bucket.split([MOST_LOSSES, sum(statistics), sum(gradients)])
        for buffers, place in zip(self.all_buffers, self._statistics.split(statistics), strict=True):
            buffers.hold_averaged_in(place)
        self._gradients = dict(zip(self.optimizers, self.gradient.split(gradients), strict=True))
        self._grads = views(self.gradient, self.parameters)
        self._used = [False] * len(self.parameters)

        self.grad_norms = {name: torch.zeros((), device=device) for name in self.optimizers}
        self.good_steps = torch.zeros((), device=device)
        self.skipped = torch.zeros((), device=device)
        self.skipped_in_a_row = torch.zeros((), device=device)
        self.loss_scale = torch.tensor(_FIRST_LOSS_SCALE if scales_loss else 1.0, device=device)
        self.half_applied = False
        """Whether an error would now leave some weights updated, and others not."""
        self._ema = None if ema is None else MovingAverage(ema, networks["g"], settings.ema_decay)

    def begin_step(self) -> None:
        for buffers in self.all_buffers:
            buffers.before_forward()
        self.bucket.zero_()
        self._used = [False] * len(self.parameters)

    def add_gradient_of(self, loss: Tensor) -> None:
        learning = [parameter for parameter in self.parameters if parameter.requires_grad]  # a subclass may freeze some
        found = iter(torch.autograd.grad(loss * self.loss_scale, learning, allow_unused=True))
        grads = [next(found) if parameter.requires_grad else None for parameter in self.parameters]
        self._used = [used or grad is not None for used, grad in zip(self._used, grads, strict=True)]
        pairs = zip(self.parameters, grads, strict=True)
        self.gradient += torch.cat([(torch.zeros_like(x) if grad is None else grad).reshape(-1) for x, grad in pairs])

    def exchange(self) -> None:
        """Give every rank the same losses, gradient and buffers."""
        ranks.average_(self.bucket)
        for buffers in self.all_buffers:
            ranks.copy_from_first_(buffers.not_averaged)
        self._used = ranks.each_anywhere(self._used)

    @torch.no_grad()
    def apply(self, names: Collection[str]) -> None:
        """Update the networks `names`. The others stay as they were before the step."""
        for name in names:
            self.grad_norms[name].copy_(torch.linalg.vector_norm(self._gradients[name]) / self.loss_scale)
        forward_finite = self.losses.isfinite().all() & self._statistics.isfinite().all()
        good = reduce(torch.bitwise_and, (self.grad_norms[name].isfinite() for name in names), forward_finite)
        for parameter, grad, used in zip(self.parameters, self._grads, self._used, strict=True):
            parameter.grad = grad if used else None  # an optimiser leaves a parameter without one alone

        for name in names:
            self._unscale_and_clip(name)
            optimizer = self.optimizers[name]
            is_a_single_call = optimizer.is_fused and len(optimizer.peaks) == 1
            self.half_applied |= not is_a_single_call
            optimizer.step(good)
            self.half_applied = True
        for name, buffers in self.buffers.items():
            buffers.keep_if(good if name in names else torch.zeros_like(good))
        self.own_buffers.keep_if(good)
        for name in names:
            self.optimizers[name].keep_ranks_equal()
        if self._ema is not None and "g" in names:
            self._ema.update(good)

        self.skipped += ~good
        self.skipped_in_a_row.add_(1).mul_(~good)
        if self.scales_loss:
            self._adjust_loss_scale(good, overflowed=forward_finite & ~good)
        self.half_applied = False

    def _unscale_and_clip(self, name: str) -> None:
        factor = 1 / self.loss_scale
        if name == "g" and self.settings.clip_grad_norm is not None:
            factor = factor * (self.settings.clip_grad_norm / (self.grad_norms[name] + 1e-6)).clamp(max=1)
        self._gradients[name].mul_(factor)

    def _adjust_loss_scale(self, good: Tensor, overflowed: Tensor) -> None:
        """Halve it after an overflow, and double it after many good steps. An `if` would wait for the GPU."""
        self.good_steps.add_(good).mul_(~overflowed)
        doubles = self.good_steps >= _GOOD_STEPS_TO_DOUBLE
        self.good_steps *= ~doubles
        self.loss_scale.mul_(1 + doubles - 0.5 * overflowed).clamp_(*_LOSS_SCALE_RANGE)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Give the networks the weights that are to be scored and saved."""
        with ExitStack() as stack:
            for optimizer in self.optimizers.values():
                stack.enter_context(optimizer.evaluating())
            yield

    def state_dict(self) -> dict[str, Any]:
        state = {f"update{suffix(name)}": optimizer.state_dict() for name, optimizer in self.optimizers.items()}
        state["update"] |= {"scales_loss": self.scales_loss, **{name: getattr(self, name).item() for name in _COUNTERS}}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load a training state, after the networks. One that it lacks joins the run here."""
        for buffers in self.all_buffers:
            buffers.before_forward()
        for name, optimizer in self.optimizers.items():
            if saved := state.get(f"update{suffix(name)}"):
                optimizer.load_state_dict(saved)
        for name in _COUNTERS:
            if name != "loss_scale" or state["update"]["scales_loss"] == self.scales_loss:
                getattr(self, name).fill_(state["update"][name])
