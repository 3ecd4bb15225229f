"""The model that BasicSR's training and test loops drive."""

import copy
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from basicsr.models.base_model import BaseModel
from torch import nn

from .. import weights
from ..data.stages import stages_of
from ..inference import Restorer
from ..losses import build_objective
from ..metrics.scoring import Scores, averages, lower_is_better, usable_metrics
from ..metrics.settings import ValidationSettings
from ..runs.files import RunFiles
from ..runs.stopping import StopRequest
from ..utils import ranks
from ..utils.checked import check
from ..utils.errors import CasdyfError
from ..utils.tables import write_csv
from .schedule import learning_rate
from .settings import LoggerSettings, TrainSettings
from .shared_norm import has_shared_norms, share_norms, wants_shared_norms
from .train_step import TrainStep
from .validation import Validation

logger = logging.getLogger("basicsr")
_GPU_STEPS_BETWEEN_CHECKS = 10  # a check waits for the GPU


class DehazeModel(BaseModel):
    """Trains and tests any registered network whose output has its input's size."""

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        self.net_g, unloaded = starting_network(opt)
        self.net_g.to(self.device).train(self.is_train)
        self.net_g_ema: nn.Module | None = None
        self.val_settings = check(ValidationSettings, opt.get("val") or {}, "val")
        self.stop = StopRequest()
        self.steps_done = 0
        count = sum(parameter.numel() for parameter in self.net_g.parameters())
        logger.info(f"Network: {type(self.net_g).__name__}, with parameters: {count:,d}, on {self.device}")
        if unloaded:
            logger.warning(f"The pretrained weights left these tensors as they were: {', '.join(unloaded)}")
        if self.is_train:
            self._prepare_training()

    def _prepare_training(self) -> None:
        self.settings = check(TrainSettings, self.opt["train"], "train")
        self.log_settings = check(LoggerSettings, self.opt.get("logger", {}), "logger")
        ranks.copy_from_first_(self.net_g.state_dict().values())
        if self.settings.ema_decay:
            self.net_g_ema = copy.deepcopy(self.net_g).eval().requires_grad_(False)
        at_a_time = (
            min(stage.batch for stage in stages_of(self.opt["datasets"]["train"])) // self.settings.micro_batches
        )
        if wants_shared_norms(self.settings.sync_batch_norm, at_a_time, ranks.world_size()):
            share_norms(self.net_g)
        if has_shared_norms(self.net_g):
            logger.info(f"BatchNorm: shared among {ranks.world_size()} processes.")
        objective = build_objective(self.settings.losses).to(self.device)
        self.step = TrainStep(self.net_g, self.net_g_ema, objective, self.settings)
        self.optimizers.append(self.step.update.optimizer)
        logger.info(f"Precision: {self.step.precision}. CUDA graph: {'on' if self.step.graphed else 'off'}.")
        self.best: dict[str, dict[str, dict[str, float]]] = {}
        self.position = 0
        self._rate = 0.0
        self._saved_step = 0
        self._validated: dict[str, int] = {}

    def update_learning_rate(self, current_iter: int, warmup_iter: int = -1) -> None:
        self._rate = learning_rate(current_iter, self.settings)
        self.step.update.rate.fill_(self._rate)

    def get_current_learning_rate(self) -> list[float]:
        return [self._rate]

    def feed_data(self, data: dict[str, Any]) -> None:
        try:
            self.step.feed(data["lq"], data["gt"])
            self._batch = len(data["lq"])
        except CasdyfError as error:
            self.stop.reason = error

    def optimize_parameters(self, current_iter: int) -> None:
        self._stop_if_asked()
        # Dropout then depends on the step alone, so resuming needs no generator's state.
        seed = np.random.SeedSequence([self.opt["manual_seed"], 2, current_iter, ranks.rank()]).generate_state(1)
        torch.manual_seed(int(seed[0]))
        self.step.run()
        self.steps_done = current_iter
        self.position += self._batch * ranks.world_size()
        last = current_iter == self.settings.total_iter
        if last or self.device.type == "cpu" or current_iter % _GPU_STEPS_BETWEEN_CHECKS == 0:
            self._stop_if_diverged()

    def get_current_log(self) -> dict[str, float]:
        return self.step.log()

    def save(self, epoch: int, current_iter: int) -> None:
        """BasicSR passes -1 at the end of a run."""
        if ranks.rank() == 0 and (self.steps_done != self._saved_step or current_iter == -1):
            files = RunFiles(self.opt["path"]["experiments_root"])
            if self.steps_done != self._saved_step:
                self._save_network(files.checkpoint(self.steps_done))
                weights.write_tensors(self._state(max(epoch, 0)), files.state(self.steps_done))
            self._save_network(files.checkpoint("latest"))
            if self.log_settings.keep_checkpoints is not None:
                files.prune(self.log_settings.keep_checkpoints, self.steps_done)
        self._saved_step = self.steps_done
        if current_iter == -1:
            self.stop.stop_listening()

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        for network, key in ((self.net_g, "params"), (self.net_g_ema, "params_ema")):
            if network is not None:
                weights.load_weights(network, weights.read_checkpoint(resume_state["checkpoint"], key))
        self.step.update.load_state_dict(resume_state["update"])
        self.steps_done = resume_state["iter"]
        self.position, self.best = resume_state["position"], resume_state["best"]
        own_checkpoint = RunFiles(self.opt["path"]["experiments_root"]).checkpoint(self.steps_done)
        self._saved_step = self.steps_done if resume_state["checkpoint"] == own_checkpoint else 0

    def validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool = False) -> None:
        name = dataloader.dataset.opt["name"]
        if self.is_train and self._validated.get(name) == self.steps_done:
            return
        pictures = Path(self.opt["path"]["visualization"], name, str(self.steps_done) if self.is_train else "")
        restorer = Restorer(self.net_g if self.net_g_ema is None else self.net_g_ema, exact=True)
        validation = Validation(restorer, self.val_settings, self.is_train, pictures if save_img else None)
        rows = validation.run(dataloader.dataset, self.stop)
        self._stop_if_asked()

        self.metric_results = averages([scores for _, scores in rows])
        if self.is_train:
            self._validated[name] = self.steps_done
            self._keep_best(name, self.metric_results)
        elif ranks.rank() == 0:
            table = [{"image": path, **scores} for path, scores in rows]
            write_csv(Path(self.opt["path"]["results_root"], f"{name}.csv"), table)
        self._report(name, tb_logger)

    def _keep_best(self, name: str, scores: Scores) -> None:
        best = self.best.setdefault(name, {})
        metrics = {
            **usable_metrics(self.val_settings.metrics, False),
            **usable_metrics(self.val_settings.metrics, True),
        }
        deciding = (next(iter(self._validated)), next(iter(scores), None))
        for metric, value in scores.items():
            sign = -1 if lower_is_better(metrics[metric]) else 1
            if math.isnan(value) or (metric in best and sign * value <= sign * best[metric]["value"]):
                continue
            best[metric] = {"value": value, "iter": self.steps_done}
            if (name, metric) == deciding and ranks.rank() == 0:
                self._save_network(RunFiles(self.opt["path"]["experiments_root"]).checkpoint("best"))

    def _report(self, name: str, tb_logger: Any) -> None:
        lines = [f"Validation {name}"]
        for metric, value in self.metric_results.items():
            best = self.best[name].get(metric) if self.is_train else None
            record = f"\tBest: {best['value']:.4f} @ {best['iter']} iter" if best else ""
            lines.append(f"\t # {metric}: {value:.4f}{record}")
            if tb_logger:
                tb_logger.add_scalar(f"metrics/{name}/{metric}", value, self.steps_done)
        logger.info("\n".join(lines))

    def _save_network(self, path: Path) -> None:
        section = self.opt["network_g"]
        weights.save_checkpoint(path, self.net_g, section, self.net_g_ema, iter=self.steps_done)

    def _state(self, epoch: int) -> dict[str, Any]:
        validates = self.steps_done % self.val_settings.val_freq == 0 or self.steps_done == self.settings.total_iter
        return {
            "format_version": weights.FORMAT_VERSION,
            "epoch": epoch,
            "iter": self.steps_done,
            "seed": self.opt["manual_seed"],
            "position": self.position,
            "best": self.best,
            "validation_due": validates,
            "update": self.step.update.state_dict(),
        }

    def _stop_if_diverged(self) -> None:
        in_a_row = int(self.step.update.skipped_in_a_row.item())
        if in_a_row >= min(self.settings.max_skipped_steps, self.settings.total_iter):
            raise CasdyfError(
                f"Stopped at step {self.steps_done}: the loss or gradient was not finite {in_a_row} times in a row. "
                "No such step changed the weights or a checkpoint. Look for bad data with `casdyf check`, "
                "or resume with a lower train.optim_g.lr or with train.precision: fp32."
            )

    def _stop_if_asked(self) -> None:
        reason = self.stop.agreed()
        if reason is None:
            return
        if self.is_train and self.steps_done:
            self.save(0, self.steps_done)
            ranks.gather(None)  # torchrun kills the other ranks as soon as one exits
            logger.info(f"Saved step {self.steps_done}. Continue with --auto_resume.")
        if isinstance(reason, CasdyfError):
            raise reason
        logger.info(f"Stopped by {reason.name}.")
        raise SystemExit(128 + reason)


def starting_network(opt: dict[str, Any]) -> tuple[nn.Module, list[str]]:
    """`network_g` with its pretrained weights, and the tensors that those didn't cover."""
    paths = opt["path"]
    if not paths.get("pretrain_network_g"):
        return weights.build_network(opt["network_g"]), []
    opened = weights.open_network(
        paths["pretrain_network_g"], opt.get("network_g"), paths.get("param_key_g"), paths.get("strict_load_g", True)
    )
    return opened.network, opened.unloaded
