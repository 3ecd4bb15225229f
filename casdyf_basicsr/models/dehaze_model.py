"""The model that BasicSR's training and test loops drive."""

import logging
import random
import time
from collections import Counter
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
from ..utils.networks import copy_network
from .adversarial import discriminator_losses, fooling_loss
from .normalisation import in_unit_range
from .resumable_model import ResumableModel
from .schedule import learning_rate
from .starting import starting_network
from .subclasses import must_reach_parent, refuse_untrained
from .sync_batch_norm import convert_sync_batch_norm, has_sync_batch_norm
from .train_step import TrainStep

logger = logging.getLogger("basicsr")
_GPU_STEPS_BETWEEN_CHECKS = 10  # a check waits for the GPU
_MOST_ROUNDING = 1e-3  # by which share of their norm the ranks' weights may drift apart between two saves
_FEEDING, _STEPPING = 3, 2  # streams of random numbers, beside the loader's 0 and 1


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
        return []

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
            self.net_g_ema = copy_network(self.net_g).requires_grad_(False)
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
        self._warn_of_flat_schedules()
        self.current_iter = 1
        self._began = time.monotonic()
        self._calls = Counter[str]()
        for name in ("feed_data", "optimize_parameters"):
            setattr(self, name, must_reach_parent(self, name, self._calls))

    def _warn_of_flat_schedules(self) -> None:
        lowest = self.settings.scheduler.highest_final_rate
        for optimizer in self.step.update.optimizers.values():
            if (peak := min(optimizer.peaks)) < lowest:
                logger.warning(
                    f"{optimizer.at} has an lr of {peak:g}, so that rate stays constant, and does not rise to "
                    f"train.scheduler's eta_min of {lowest:g}. To have it fall, lower eta_min."
                )

    def _build_step(self) -> None:
        self._is_our_step = type(self).compute_losses is DehazeModel.compute_losses
        has_our_rates = type(self).update_learning_rate is DehazeModel.update_learning_rate
        known = self._is_our_step and has_our_rates and self.objective.graphs
        own = list(self._own.values())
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
        self._seed(_FEEDING, current_iter)  # BasicSR's loop calls feed_data next, and a subclass may augment there
        for optimizer in self.step.update.optimizers.values():
            optimizer.set_learning_rates([learning_rate(current_iter, self.settings, peak) for peak in optimizer.peaks])

    def get_current_learning_rate(self) -> list[float]:
        return [float(group["lr"]) for optimizer in self.optimizers for group in optimizer.param_groups]

    def _seed(self, stream: int, step: int) -> None:
        """Make random numbers depend on the step and the rank alone, so that resuming needs no generator's state."""
        sequence = np.random.SeedSequence([self.opt["manual_seed"], stream, step, ranks.rank()])
        for_torch, for_python, for_numpy = sequence.generate_state(3).tolist()
        torch.manual_seed(for_torch)
        random.seed(for_python)
        np.random.seed(for_numpy)

    def feed_data(self, data: dict[str, Any]) -> None:
        self._calls["feed_data"] += 1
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
        self._calls["optimize_parameters"] += 1
        is_first = self._calls["optimize_parameters"] == 1
        is_last = current_iter == self.settings.total_iter
        with self._saving_on_error():
            self._stop_if_asked()
            if is_first:
                refuse_untrained(self, self.step.update.parameters)
            self._seed(_STEPPING, current_iter)
            self.current_iter = current_iter
            self.step.run(self._checked_turn())
        self.steps_done = current_iter
        for key, section in self._streams.items():
            self.positions[key] += stage_at(stages_of(section), current_iter).batch * ranks.world_size()
        if is_last or self.device.type == "cpu" or current_iter % _GPU_STEPS_BETWEEN_CHECKS == 0:
            self._stop_if_diverged()
        if is_first or is_last or current_iter % self.log_settings.save_checkpoint_freq == 0:
            with self._saving_on_error():
                refuse_untrained(self, self.step.update.parameters)  # a step may build a module, or unfreeze one
            self._stop_if_ranks_differ()
            self._record_later_imports()

    def _checked_turn(self) -> list[str]:
        names, trained = list(self.networks_to_update()), list(self.settings.optimizers)
        if not names or not set(names) <= set(trained):
            raise CasdyfError(f"networks_to_update must return one or more of {trained}, not {names}.")
        return names

    def _stop_if_ranks_differ(self) -> None:
        """Only rank 0's weights are saved, so they must be everyone's. What rounding alone did is evened out."""
        if ranks.world_size() == 1:
            return
        changes = ranks.gather(ranks.adopt_first_ranks_(self.step.update.parameters).item())
        if max(changes) > _MOST_ROUNDING:
            self.stop.reason = self.stop.reason or CasdyfError(
                f"After step {self.steps_done}, the weights of rank {changes.index(max(changes))} differ from rank 0's "
                f"by {max(changes):.2%}. Some code changes parameters outside the optimiser, and differently on each "
                "rank. Keep such values in a buffer."
            )
            self._stop_if_asked()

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
