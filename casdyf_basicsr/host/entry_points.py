"""Running BasicSR's pipelines from our own commands."""

import sys
from collections.abc import Sequence
from pathlib import Path

from basicsr.test import test_pipeline
from basicsr.train import train_pipeline

from ..runs import lock
from .launch import note_failure


def run_pipeline(arguments: Sequence[str], is_train: bool) -> None:
    """The pipelines take their arguments from `sys.argv` alone."""
    own_arguments = sys.argv
    sys.argv = [f"casdyf {'train' if is_train else 'test'}", *arguments]
    try:
        (train_pipeline if is_train else test_pipeline)(str(Path.cwd()))
    except (Exception, KeyboardInterrupt):
        note_failure()
        raise
    finally:
        sys.argv = own_arguments
        lock.release()
