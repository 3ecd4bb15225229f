"""One training step: gradient, exchange between ranks, update.

DistributedDataParallel would hide the exchange behind the backward pass, but 25 MB isn't worth hiding, and one
all-reduce between two CUDA graphs keeps NCCL out of them.
"""

import torch
from torch import Tensor, nn

from .. import ops
from ..archs import adapt
from ..losses import Objective
from ..utils import ranks
from ..utils.errors import CasdyfError
from .guarded_update import GuardedUpdate
from .settings import TrainSettings

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class TrainStep:
    def __init__(
        self, network: nn.Module, ema: nn.Module | None, objective: Objective, settings: TrainSettings
    ) -> None:
        self.network, self.objective, self.settings = adapt(network), objective, settings
        self.device = next(network.parameters()).device
        on_gpu = self.device.type == "cuda"
        half = on_gpu and self.network.contract.half
        self.precision = settings.precision if settings.precision != "auto" else "fp16" if half else "fp32"
        self.update = GuardedUpdate(network, ema, settings, self.precision == "fp16", len(objective.names))

        ours = self.network.contract.graphs and objective.graphs
        self.graphed = on_gpu and (
            ours and ops.fast_gpu_path() if settings.cuda_graph == "auto" else bool(settings.cuda_graph)
        )
        self._hazy = self._clear = torch.empty(0)
        self._plan()

    def feed(self, hazy: Tensor, clear: Tensor) -> None:
        if hazy.shape != clear.shape:
            raise CasdyfError(f"A batch's lq is {tuple(hazy.shape)} but its gt is {tuple(clear.shape)}.")
        if hazy.shape != self._hazy.shape:
            self._hazy, self._clear = (torch.empty(hazy.shape, device=self.device) for _ in range(2))
            self._plan()
        self._hazy.copy_(hazy, non_blocking=True)
        self._clear.copy_(clear, non_blocking=True)

    def run(self) -> None:
        try:
            self._run_gradient()
        except torch.OutOfMemoryError as error:
            raise CasdyfError("The GPU ran out of memory. Raise train.micro_batches, or lower gt_size.") from error
        ranks.average_(self.update.message)
        self._run_update()

    def log(self) -> dict[str, float]:
        """The last step's figures. This waits for the GPU."""
        update = self.update
        log = dict(zip(self.objective.names, update.losses, strict=True))
        log |= {"grad_norm": update.grad_norm, "skipped_steps": update.skipped}
        if update.scales_loss:
            log["loss_scale"] = update.loss_scale
        return {name: value.item() for name, value in log.items()}

    def _plan(self) -> None:
        self._run_gradient = ops.Replayed(self._gradient) if self.graphed else self._gradient
        self._run_update = ops.Replayed(self.update.apply) if self.graphed else self.update.apply

    def _gradient(self) -> None:
        update, parts = self.update, self.settings.micro_batches
        update.before_forward()
        update.message.zero_()
        for hazy, clear in zip(self._hazy.chunk(parts), self._clear.chunk(parts), strict=True):
            losses = self._losses(hazy, clear) / parts
            grads = torch.autograd.grad(losses.sum() * update.loss_scale, update.parameters, materialize_grads=True)
            # Detached because under PyTorch 2.6 the zeros for unused parameters require a gradient.
            update.gradient += torch.cat([grad.reshape(-1) for grad in grads]).detach()
            update.losses += losses.detach()
        update.after_backward()

    def _losses(self, hazy: Tensor, clear: Tensor) -> Tensor:
        dtype = _DTYPES[self.precision]
        with torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False):
            output = self.network(hazy)
        return torch.stack(self.objective([output] if isinstance(output, Tensor) else output, clear, hazy))
