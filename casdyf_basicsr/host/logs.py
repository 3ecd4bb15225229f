"""A run's log: everything in its own file, and what matters on the console."""

import logging
import secrets
from contextlib import ExitStack
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from basicsr.utils import MessageLogger
from basicsr.utils.logger import initialized_logger

from ..runs.files import unused
from ..utils import ranks

logger = logging.getLogger("basicsr")
_FORMAT = "%(asctime)s %(levelname)s: %(message)s"  # BasicSR's
_VERBOSE_FUNCTIONS = ("train_pipeline", "test_pipeline", "print_network")


class RunLog:
    """One run's handlers. BasicSR sets its logger up once, so a second run would write into the first one's file."""

    def __init__(self, validates_several_sets: bool) -> None:
        self._validates_several_sets = validates_several_sets
        self._early = BufferingHandler(2**20)  # until the run has a folder
        console = logging.StreamHandler()
        console.addFilter(_is_for_console)
        _remove_handlers()
        for handler in (console, self._early):
            _add(handler)
        logger.addFilter(self._drop_false_warning)
        self._level = logger.level
        self._propagate = logger.propagate
        logger.setLevel(logging.INFO if ranks.rank() == 0 else logging.ERROR)
        logger.propagate = False
        initialized_logger[logger.name] = True

    def open_file(self, log_file: str | None = None, **_: Any) -> logging.Logger:
        """Open the log file. This replaces `get_root_logger`."""
        if log_file is not None and ranks.rank() == 0:
            logger.removeHandler(self._early)
            path = unused(Path(log_file).with_suffix(""), ".log")  # its name changes only once a second
            file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
            _add(file)
            for record in self._early.buffer:
                file.handle(record)
            logger.info(f"The log, with every option: {path}")
        return logger

    def close(self) -> None:
        logger.removeFilter(self._drop_false_warning)
        logger.setLevel(self._level)
        logger.propagate = self._propagate
        _remove_handlers()
        initialized_logger.pop(logger.name, None)

    def _drop_false_warning(self, record: logging.LogRecord) -> bool:
        return not (self._validates_several_sets and str(record.msg).startswith("Multiple validation datasets"))


def progress_logger(opt: dict[str, Any], steps_done: int, tb_logger: Any) -> MessageLogger:
    """BasicSR counts one step too many as done and one too few as left, and so ends on `eta: -1 day`."""
    progress = MessageLogger(opt, steps_done + 1, tb_logger)
    progress.max_iters += 1
    return progress


def supply_wandb_ids(opt: dict[str, Any], cleanup: ExitStack) -> None:
    """BasicSR calls `wandb.util.generate_id`, which wandb has removed. It also leaves the run open."""
    if (opt["logger"].get("wandb") or {}).get("project") and ranks.rank() == 0:
        import wandb

        if not hasattr(wandb.util, "generate_id"):
            vars(wandb.util)["generate_id"] = lambda: secrets.token_hex(4)
            cleanup.callback(delattr, wandb.util, "generate_id")
        cleanup.push(lambda _, error, __: wandb.finish(int(error is not None)))


def _is_for_console(record: logging.LogRecord) -> bool:
    """BasicSR's banner, the options and a network's layers are for the file."""
    return not (record.funcName in _VERBOSE_FUNCTIONS and "\n" in str(record.msg))


def _add(handler: logging.Handler) -> None:
    handler.setFormatter(logging.Formatter(_FORMAT))
    logger.addHandler(handler)


def _remove_handlers() -> None:
    """BasicSR's and ours. Those that the user's program added stay."""
    for handler in list(logger.handlers):
        if handler.formatter and handler.formatter._fmt == _FORMAT:
            logger.removeHandler(handler)
            handler.close()
