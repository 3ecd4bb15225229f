"""One training step: gradient, exchange between ranks, update.

DistributedDataParallel would hide the exchange behind the backward pass, but 25 MB isn't worth hiding, and one
all-reduce between two CUDA graphs keeps NCCL out of them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .. import fast
from ..archs import adapt, class_name, declared, split_outputs
from ..archs.spec import Network
from ..data.batch import Batch, DeviceBatch
from ..runs.settings import TrainSettings, suffix
from ..utils.errors import CasdyfError
from .sync_batch_norm import has_sync_batch_norm
from .update import MOST_LOSSES, GuardedUpdate

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
Losses = dict[str, Tensor]


class Images(list[Tensor]):
    """What `net_g` gives in training: its images, with the result last. `named` has its other outputs."""

    named: dict[str, Any]


class TrainStep:
    """Minimises the sum of `compute_losses`. `known_losses` says that a CUDA graph can record them."""

    def __init__(
        self, networks: Mapping[str, nn.Module], ema: nn.Module | None, own: Sequence[Tensor], settings: TrainSettings,
        compute_losses: Callable[[Batch], Losses], known_losses: bool,
    ) -> None:  # fmt: skip
        network, self.settings, self.compute_losses = adapt(networks["g"]), settings, compute_losses
        self.device = next(network.parameters()).device
        on_gpu = self.device.type == "cuda"
        automatic = "fp16" if on_gpu and network.contract.half else "fp32"
        self.precision = automatic if settings.precision == "auto" else settings.precision
        self.update = GuardedUpdate(networks, ema, own, settings, self.precision == "fp16")

        known_to_replay = network.contract.graphs and not fast.find_changes(networks["g"]).changes
        # NCCL in a graph has been tried with one rank only, so synchronised BatchNorm gets none unless asked.
        suits = known_to_replay and known_losses and not settings.compile and not has_sync_batch_norm(network)
        wanted = suits and fast.fast_gpu_path(self.device) if settings.cuda_graph == "auto" else settings.cuda_graph
        # A graph would replay one network's turn on every step.
        self.graphed = on_gpu and bool(wanted) and len(settings.optimizers) == 1

        self._blocks = set(fast.blocks_of(networks["g"]) if settings.recompute else ())
        if settings.recompute and not self._blocks:
            name = class_name(networks["g"])
            raise CasdyfError(f"train.recompute: {name} has no ModuleList or Sequential of blocks.")
        if self._blocks and self.graphed and not known_to_replay:
            raise CasdyfError("train.cuda_graph: with train.recompute, a graph can't repeat this network's dropout.")
        self._compiled = None
        if settings.compile:  # which fuses the plain network in its own way
            with fast.recomputing(self._blocks, preserve_rng_state=not self.graphed):
                self._compiled = torch.compile(fast.with_twins(network, unchanged=set()))
        self.networks = {**networks} if ema is None else {**networks, "g_ema": ema}
        self._cast, self.batch = fast.SharedCast(), DeviceBatch(self.device)
        self._trained: Collection[str] = list(settings.optimizers)
        self.loss_names: list[str] = []
        self._frozen_norms = {
            module
            for module in networks["g"].modules()
            if getattr(module, "affine", False) and not any(x.requires_grad for x in module.parameters())
        }
        self._frozen_batch_norm: bool | None = None
        self.freeze_batch_norm(False)

    def call(self, name: str, *args: Any, **kwargs: Any) -> Any:
        """Run the network `name`: accelerated, in the run's precision if it supports that, and with float32 outputs."""
        network, restores = self.networks[name], name in ("g", "g_ema")
        dtype = _DTYPES[self.precision if restores or declared(network).half else "fp32"]
        network = adapt(network) if restores or hasattr(network, "contract") else network
        forward = self._compiled if name == "g" and self._compiled is not None else partial(fast.call, network)
        with (
            torch.autocast(self.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False),
            fast.recomputing(self._blocks, preserve_rng_state=not self.graphed),  # a graph can't save the generator
        ):
            outputs = tree_map_only(Tensor, lambda x: x.float() if x.dtype == dtype else x, forward(*args, **kwargs))
        if not (isinstance(network, Network) and network.training):
            return outputs
        listed, named = split_outputs(outputs)
        images = Images(listed)
        images.named = named
        return images

    def feed(self, streams: Mapping[str, Batch], joined: Collection[str] = ("train",)) -> None:
        if self.batch.feed(streams, joined):
            self.plan()

    def freeze_batch_norm(self, frozen: bool) -> None:
        """Have `net_g`'s BatchNorm layers use their running statistics. Those with frozen weights always do."""
        if frozen != self._frozen_batch_norm:
            self._frozen_batch_norm = frozen
            for norm in self.networks["g"].modules():
                if getattr(norm, "track_running_stats", False):
                    norm.train(not frozen and norm not in self._frozen_norms)
            self.plan()

    def plan(self) -> None:
        """Drop the recorded graphs, since shapes or modes have changed."""
        graphs_update = self.graphed and self.update.optimizers["g"].is_fused
        # The second step is the first to use SharedCast's weights, and cuDNN can't tune for those inside a graph.
        self._run_gradient = fast.Replayed(self.find_gradient, warm_ups=2) if self.graphed else self.find_gradient
        self._run_update = fast.Replayed(self.update.apply) if graphs_update else self.update.apply

    def drop_graphs(self) -> None:
        """Free the graphs for good. NCCL can't shut down while one that holds its operations is alive."""
        self.graphed = False
        self.plan()

    def run(self, trained: Collection[str] = ("g",)) -> None:
        """Take a step on the batch that was fed, and update the networks `trained`."""
        self._trained = trained
        for buffers in self.update.all_buffers:  # those made between two steps, which a graph would not see
            buffers.follow_assignments()
        try:
            self._run_gradient()
        except torch.OutOfMemoryError as error:
            advice = "Raise train.micro_batches" if self._blocks else "Set train.recompute: it keeps the recipe"
            raise CasdyfError(f"The GPU ran out of memory. {advice}.") from error
        self.update.exchange()
        self._run_update(trained)

    def find_gradient(self) -> None:
        """Fill `update.bucket` from the batch that was fed."""
        update = self.update
        update.begin_step()
        self.loss_names = []
        for part, parts in self.batch.parts(self.settings.micro_batches):
            with self._cast.to(_DTYPES[self.precision]):
                losses = self._stacked(self.compute_losses(part)) / parts
                for buffers in update.all_buffers:
                    buffers.after_forward()
                update.add_gradient_of(losses.sum())
            if self._blocks:
                update.buffers["g"].after_recomputing()
            for buffers in update.all_buffers:
                buffers.follow_assignments()
            update.losses[: len(losses)].add_(losses.detach())

    def _stacked(self, losses: Losses) -> Tensor:
        if not isinstance(losses, Mapping) or not all(torch.is_tensor(x) and x.numel() == 1 for x in losses.values()):
            raise CasdyfError("compute_losses must return a dict of tensors of one number each, such as {'l_pix': x}.")
        self.loss_names = list(dict.fromkeys([*self.loss_names, *losses]))
        if len(self.loss_names) > MOST_LOSSES or not any(loss.requires_grad for loss in losses.values()):
            raise CasdyfError(f"compute_losses must return at most {MOST_LOSSES} losses, and one with a gradient.")
        absent = partial(torch.zeros, (), device=self.device)
        scalars = {name: loss.reshape(()) if loss.ndim else loss for name, loss in losses.items()}
        return torch.stack([scalars[name] if name in scalars else absent() for name in self.loss_names])

    def log(self) -> dict[str, float]:
        """Return the last step's figures. This waits for the GPU."""
        update = self.update
        log = dict(zip(self.loss_names, update.losses, strict=False))
        for name in self._trained:
            log |= {f"grad_norm{suffix(name)}": update.grad_norms[name], f"skipped_steps{suffix(name)}": update.skipped}
        if update.scales_loss:
            log["loss_scale"] = update.loss_scale
        return {name: value.item() for name, value in log.items()}

    def roll_back(self) -> bool:
        """Undo a step that raised, and return True, unless it has changed any weights."""
        for buffers in self.update.all_buffers:
            buffers.undo_forward()
        return not self.update.half_applied
