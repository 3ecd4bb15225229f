"""What DehazeModel does between two steps: saving, resuming, validating and stopping."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from basicsr.models.base_model import BaseModel
from torch import Tensor, nn

from .. import weights
from ..data.stages import position_key, training_sets
from ..inference import Restorer
from ..metrics.settings import ValidationSettings
from ..runs.best import BestScores
from ..runs.code import record_later_imports
from ..runs.files import RunFiles, copy_file
from ..runs.progress import Point, add_progress, read_progress
from ..runs.settings import LoggerSettings, TrainSettings
from ..utils import ranks
from ..utils.checked import check
from ..utils.errors import CasdyfError, one_line
from ..utils.stopping import StopRequest
from ..utils.tables import write_csv
from .train_step import TrainStep
from .validation import Validation

logger = logging.getLogger("basicsr")


class ResumableModel(BaseModel):
    """The subclass fills `networks` and `sections`, by the networks' names, and builds `settings` and `step`."""

    settings: TrainSettings
    step: TrainStep

    def __init__(self, opt: dict[str, Any]) -> None:
        super().__init__(opt)
        self.networks: dict[str, nn.Module] = {}
        self.sections: dict[str, dict[str, Any]] = {}
        self.net_g_ema: nn.Module | None = None
        self.val_settings = check(ValidationSettings, opt.get("val") or {}, "val")
        self.stop = StopRequest()
        self.steps_done = 0
        self._own: dict[str, Tensor] = {}
        if self.is_train:
            self.log_settings = check(LoggerSettings, opt.get("logger", {}), "logger")
            self.files = RunFiles(opt["path"]["experiments_root"])
            self.best = BestScores(self.files)
            self._streams, self._test_sets = training_sets(opt["datasets"]), opt.get("test_sets", ())
            self.positions = dict.fromkeys(self._streams, 0)
            self._saves, self._saved_step = ranks.rank() == 0, 0
            self._recorded_modules: set[str] = set()
            self._validated: dict[str, int] = {}
            self._progress: list[Point] = []
            self._began = time.monotonic()  # moved on by all that is no training

    def save(self, epoch: int, current_iter: int) -> None:
        """Save a checkpoint and its training state. BasicSR passes -1 at the end of a run."""
        if self._saves and (self.steps_done != self._saved_step or current_iter == -1):
            seconds = self._seconds_trained()
            if self.steps_done != self._saved_step:
                for name in self.networks:
                    self._save_network(name, self.steps_done)
                self._record_later_imports()
                weights.write_tensors(self._state(max(epoch, 0)), self.files.state(self.steps_done))
            for name in self.networks:
                copy_file(self.files.checkpoint(self.steps_done, name), self.files.checkpoint("latest", name))
            if self.log_settings.keep_checkpoints is not None:
                self.files.prune(self.log_settings.keep_checkpoints)
            self._note_progress(seconds, {})
        self._saved_step = self.steps_done
        if current_iter == -1:
            self.stop.stop_listening()

    def _record_later_imports(self) -> None:
        if self._saves and sys.modules.keys() - self._recorded_modules:
            self._recorded_modules = set(sys.modules)
            record_later_imports(self.files, self.opt)

    def resume_training(self, resume_state: dict[str, Any]) -> None:
        saved = resume_state["checkpoints"]
        for name in saved.keys() & self.networks.keys():
            weights.load_weights(self.networks[name], weights.read_checkpoint(saved[name], "params"))
        if self.net_g_ema is not None:
            weights.load_weights(self.net_g_ema, weights.read_checkpoint(saved["g"], "params_ema"))
        for name in resume_state.get("buffers", {}).keys() & self._own.keys():
            self._own[name].copy_(resume_state["buffers"][name])
        self.step.update.load_state_dict(resume_state)
        self.steps_done, self.best.records = resume_state["iter"], resume_state["best"]
        self.positions = {key: resume_state.get(position_key(key), 0) for key in self._streams}
        self._progress = [x for x in read_progress(resume_state["folder"]) if x.step <= self.steps_done]
        self._began = time.monotonic() - max((point.seconds for point in self._progress), default=0)
        self._saved_step = self.steps_done if self.files.state(self.steps_done).exists() else 0

    def validation(self, dataloader: Any, current_iter: int | str, tb_logger: Any, save_img: bool = False) -> None:
        name = dataloader.dataset.opt["name"]
        if self.is_train and self._validated.get(name) == self.steps_done:
            return
        seconds = self._seconds_trained() if self.is_train else 0
        pictures = Path(self.opt["path"]["visualization"], name, str(self.steps_done) if self.is_train else "")
        restorer = Restorer(
            self.networks["g"] if self.net_g_ema is None else self.net_g_ema,
            exact=True,
            copies=self.val_settings.self_ensemble,
        )
        validation = Validation(restorer, self.val_settings, self.is_train, pictures if save_img else None)
        with self._saving_on_error(), self._evaluating():
            rows = validation.run(dataloader.dataset, self.stop)
        self._stop_if_asked()

        self.metric_results = validation.set_scores()
        if self.is_train:
            self._validated[name] = self.steps_done
            if name not in self._test_sets:
                self._note_best(name, validation)
        elif ranks.rank() == 0:
            mark = {"self_ensemble": copies} if (copies := self.val_settings.self_ensemble) > 1 else {}
            table = [{"image": path, **scores, **mark} for path, scores in rows]
            write_csv(Path(self.opt["path"]["results_root"], f"{name}.csv"), table)
        self._report(name, validation, tb_logger)
        if self.is_train and self._saves:
            self._note_progress(seconds, {f"{name}/{metric}": value for metric, value in self.metric_results.items()})

    def _evaluating(self) -> AbstractContextManager[None]:
        return self.step.update.evaluating() if self.is_train else nullcontext()

    def _seconds_trained(self) -> float:
        self.step.update.skipped.item()  # waits for the GPU
        return time.monotonic() - self._began

    def _note_progress(self, seconds: float, scores: dict[str, float]) -> None:
        add_progress(self.files.root, self._progress, self.steps_done, seconds, scores)
        self._began = time.monotonic() - seconds

    def _note_best(self, name: str, validation: Validation) -> None:
        lower = [key for key, metric in validation.metrics.items() if metric.lower_is_better]
        is_first = name == next(other for other in self._validated if other not in self._test_sets)
        ranked = {key: self.metric_results[key] for key, metric in validation.metrics.items() if metric.better}
        if record := self.best.note(name, ranked, lower, self.steps_done, is_first):
            self._save_network("g", "best", best=record)

    def _report(self, name: str, validation: Validation, tb_logger: Any) -> None:
        lines = [f"Validation {name}"]
        if self.is_train and name in self._test_sets:
            lines[0] += " (in test_sets, so it chooses no net_g_best.pth)"
        if (copies := self.val_settings.self_ensemble) > 1:
            lines[0] += f" (self-ensemble ×{copies})"
        for metric, value in self.metric_results.items():
            record = self.best.records.get(name, {}).get(metric) if self.is_train else None
            remark = f"\tBest: {record['value']:.4f} @ {record['iter']} iter" if record else ""
            lines.append(f"\t # {metric}: {value:.4f}{remark}")
            if tb_logger:
                tb_logger.add_scalar(f"metrics/{name}/{metric}", value, self.steps_done)
        logger.info("\n".join(lines))
        for number, picture in enumerate(validation.pictures if tb_logger else [], 1):
            tb_logger.add_image(f"{name}/{number}", picture, self.steps_done, dataformats="HWC")

    def _save_network(self, name: str, label: int | str, **notes: Any) -> None:
        if self._saves:
            path, ema = self.files.checkpoint(label, name), self.net_g_ema if name == "g" else None
            notes["iter"] = self.steps_done
            with self._evaluating():
                weights.save_checkpoint(path, self.networks[name], self.sections[name], ema, **notes)

    def _state(self, epoch: int) -> dict[str, Any]:
        validates = self.steps_done % self.val_settings.val_freq == 0 or self.steps_done == self.settings.total_iter
        return {
            "format_version": weights.FORMAT_VERSION,
            "epoch": epoch,
            "iter": self.steps_done,
            "seed": self.opt["manual_seed"],
            **{position_key(key): position for key, position in self.positions.items()},
            "best": self.best.records,
            "validation_due": validates,
            **{f"update_{name}": {} for name in self.networks if name != "g"},  # which says that it has a checkpoint
            **self.step.update.state_dict(),
            **({"buffers": self._own} if self._own else {}),
        }

    @contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self.is_train and self.steps_done != self._saved_step and self.files.states.is_dir():
                self._save_last_good_step()
            raise

    def _save_last_good_step(self) -> None:
        """Any rank may save, and it waits for no other: they all hold this state, but may be stuck in an all-reduce."""
        self._saves = True
        try:
            if not self.step.roll_back():
                raise CasdyfError("the failed step had begun to change the weights.")
            self.save(0, self.steps_done)
            logger.error(f"Saved step {self.steps_done}, the last before the error. Continue with --auto_resume.")
        except Exception as error:  # the first error is the one to raise
            logger.error(f"Step {self.steps_done} is not saved: {one_line(error)} Earlier checkpoints are intact.")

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
