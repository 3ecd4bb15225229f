"""The model that BasicSR's training and test loops drive."""

import copy
import inspect
import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from .. import fast
from ..data.stages import stage_at, stages_of
from ..data.stream import FailedBatch
from ..losses import Named, build_objective
from ..runs.settings import TrainSettings, network_names, suffix, train_settings, wants_sync_batch_norm
from ..utils import ranks
from ..utils.errors import CasdyfError
from .adversarial import discriminator_losses, fooling_loss
from .normalisation import in_unit_range
from .resumable_model import ResumableModel
from .schedule import learning_rate
from .starting import starting_network
from .sync_batch_norm import convert_sync_batch_norm, has_sync_batch_norm
from .train_step import TrainStep

logger = logging.getLogger("basicsr")
_GPU_STEPS_BETWEEN_CHECKS = 10  # a check waits for the GPU


class DehazeModel(ResumableModel):
    """Trains and tests any registered network whose output has its input's size.

    A new training method is a subclass that overrides `compute_losses`: see docs/training-step.md.
    """

    Settings: ClassVar[type[TrainSettings]] = TrainSettings
    """The keys of `train`. A subclass adds its own by subclassing this, and reads them from `self.settings`."""
    net_g: nn.Module
    net_d: nn.Module

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        for name in network_names(opt) if self.is_train else ["g"]:
            network, self.sections[name] = starting_network(opt, name)
            self.networks[name] = network.to(self.device).eval()
            kind, count = self.sections[name]["type"], sum(parameter.numel() for parameter in network.parameters())
            logger.info(f"Network{suffix(name)}: {kind}, with parameters: {count:,d}, on {self.device}")
        self.net_g = self.networks["g"]
        if self.is_train:
            self._prepare_training()

    def compute_losses(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        """Return the losses by name. The step minimises their sum, and an entry with no gradient is only logged.

        Afterwards `self.output` holds `net_g`'s images, with the result last.
        """
        losses, generators_turn = {}, "g" in self.networks_to_update()
        with torch.set_grad_enabled(generators_turn):
            self.output = images = self.net_g(batch["lq"])
        if generators_turn:
            values = self.objective(images, batch["gt"], batch["lq"], Named(images.named, batch))
            losses = dict(zip(self.objective.names, values, strict=True))
        if self.gan_loss is not None:
            if generators_turn:
                losses["l_g_gan"] = fooling_loss(self.net_d, self.gan_loss, images[-1])
            losses |= discriminator_losses(self.net_d, self.gan_loss, images[-1], batch["gt"])
        return losses

    def networks_to_update(self) -> list[str]:
        """Return the names of the networks that learn in step `self.current_iter`."""
        step, settings = self.current_iter, self.settings
        waits = settings.optim_d and (step % settings.net_d_iters or step <= settings.net_d_init_iters)
        return [name for name in settings.optimizers if not (waits and name == "g")]

    def register_buffer(self, name: str, tensor: Tensor) -> None:
        """Add a float32 `self.NAME`, in `__init__`. It is saved, averaged over ranks, and undone with a step."""
        self.__dict__[name] = self._own[name] = tensor.detach().to(self.device, torch.float32, copy=True).contiguous()
        if self.is_train:
            self._build_step()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_own", ()):  # the step holds that very tensor
            self._own[name].copy_(torch.as_tensor(value).detach())
        else:
            super().__setattr__(name, value)

    @classmethod
    def option_faults(cls, options: Mapping[str, Any]) -> list[str]:
        """Return why this class can't train with `options`, which are not checked yet. A subclass may add reasons."""
        return [  # BasicSR's projects replace these methods
            f"model_type: {kind.__name__} replaces {name}, so its runs could not be saved or resumed. "
            f"Override compute_losses(batch) instead (docs/training-step.md), or call super().{name}."
            for kind in cls.__mro__[: cls.__mro__.index(DehazeModel)]
            for name in ("feed_data", "optimize_parameters")
            if name in vars(kind) and name not in inspect.unwrap(vars(kind)[name]).__code__.co_names
        ]

    def _prepare_training(self) -> None:
        self.settings = settings = train_settings(self.Settings, self.opt)
        self._stages = stages_of(self._streams["train"])
        at_a_time = min(stage.batch for stage in self._stages) // settings.micro_batches
        for name, network in self.networks.items():
            ranks.copy_from_first_(network.state_dict().values())
            if name not in settings.optimizers:
                logger.info(f"network_{name} is frozen, since there is no train.optim_{name}.")
                network.requires_grad_(False)
        if settings.ema_decay:
            self.net_g_ema = copy.deepcopy(self.net_g).requires_grad_(False)
        for name in settings.optimizers:
            self.networks[name].train()
            if wants_sync_batch_norm(settings.sync_batch_norm, at_a_time, ranks.world_size()):
                convert_sync_batch_norm(self.networks[name])
        if any(map(has_sync_batch_norm, self.networks.values())):
            logger.info(f"BatchNorm: synchronised across {ranks.world_size()} ranks.")

        self.objective = build_objective(settings.losses, settings.adversarial).to(self.device)
        self.gan_loss = self.objective.gan_loss
        logger.info(f"Loss: {self.objective.summary or 'compute_losses alone'}")
        self._build_step()
        logger.info(f"Precision: {self.step.precision}. CUDA graph: {'on' if self.step.graphed else 'off'}.")
        self.current_iter, self._rates, self._began = 1, [0.0], time.monotonic()

    def _build_step(self) -> None:
        self._is_our_step = type(self).compute_losses is DehazeModel.compute_losses
        known, own = self._is_our_step and self.objective.graphs, list(self._own.values())
        ema = None if self.net_g_ema is None else fast.plain(self.net_g_ema)
        self.step = TrainStep(self.networks, ema, own, self.settings, self._losses_of, known)
        self.optimizers = [optimizer.inner for optimizer in self.step.update.optimizers.values()]
        for name, network in self.step.networks.items():
            setattr(self, f"net_{name}", fast.called_through(network, partial(self.step.call, name)))

    def _losses_of(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        try:
            return self.compute_losses(batch)
        finally:
            self.__dict__.pop("output", None)  # or it would hold its memory through validation

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        if current_iter != self.steps_done + 1:
            raise CasdyfError(f"Step {current_iter - 1} was not taken by DehazeModel. Override compute_losses alone.")
        self._rates = []
        for optimizer in self.step.update.optimizers.values():
            rates = [learning_rate(current_iter, self.settings, peak) for peak in optimizer.peaks]
            optimizer.set_learning_rates(rates)
            self._rates += rates

    def get_current_learning_rate(self) -> list[float]:
        return self._rates

    def feed_data(self, data: dict[str, Any]) -> None:
        step = self.steps_done + 1
        if any(stage.first_step == step for section in self._streams.values() for stage in stages_of(section)[1:]):
            self.save(0, self.steps_done)  # the next stage may not fit in memory
        with self._saving_on_error():
            try:
                streams = {key: self._stream(key, data) for key in self._streams}
                joined = [key for key, section in self._streams.items() if section.get("join") is not False]
                joined = [key for key in joined if key == "train" or {"lq", "gt"} <= streams[key].keys()]
                if self._is_our_step and (unused := sorted(streams.keys() - joined)):
                    raise CasdyfError(f"datasets.{unused[0]} joins no batch, so it needs compute_losses of your own.")
                self.step.feed(streams, joined)
                self.step.freeze_batch_norm(stage_at(self._stages, step).frozen_batch_norm)
            except CasdyfError as error:
                self.stop.reason = self.stop.reason or error

    def _stream(self, key: str, data: dict[str, Any]) -> dict[str, Any]:
        if isinstance(data, FailedBatch):
            raise data.error
        batch = {k: x for k, x in data.items() if k not in self._streams} if key == "train" else data[key]
        return batch | {side: in_unit_range(batch[side], self._streams[key]) for side in {"lq", "gt"} & batch.keys()}

    def optimize_parameters(self, current_iter: int) -> None:
        with self._saving_on_error():
            self._stop_if_asked()
            # Dropout then depends on the step alone, so resuming needs no generator's state.
            seed = np.random.SeedSequence([self.opt["manual_seed"], 2, current_iter, ranks.rank()]).generate_state(1)
            torch.manual_seed(int(seed[0]))
            self.current_iter = current_iter
            self.step.run(self.networks_to_update())
        self.steps_done = current_iter
        for key, section in self._streams.items():
            self.positions[key] += stage_at(stages_of(section), current_iter).batch * ranks.world_size()
        last = current_iter == self.settings.total_iter
        if last or self.device.type == "cpu" or current_iter % _GPU_STEPS_BETWEEN_CHECKS == 0:
            self._stop_if_diverged()

    def get_current_log(self) -> dict[str, float]:
        return self.step.log()

    def _stop_if_diverged(self) -> None:
        in_a_row = int(self.step.update.skipped_in_a_row.item())
        if in_a_row >= min(self.settings.max_skipped_steps, self.settings.total_iter):
            raise CasdyfError(
                f"Stopped at step {self.steps_done}: the loss or gradient was not finite {in_a_row} times in a "
                "row. No such step changed any weights. Look for bad data with `casdyf check`, "
                "or resume with a lower train.optim_g.lr or with train.precision: fp32."
            )
