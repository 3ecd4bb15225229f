"""Running BasicSR's pipelines from our own commands."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .takeover import connect


def run_pipeline(arguments: Sequence[str], is_train: bool) -> None:
    """The pipelines take their arguments from `sys.argv` alone."""
    kind, own_arguments = "train" if is_train else "test", sys.argv
    sys.argv = [f"casdyf {kind}", *arguments]
    try:
        connect(f"{kind}:{kind}_pipeline")
        _run(getattr(sys.modules[f"basicsr.{kind}"], f"{kind}_pipeline"))
    finally:
        sys.argv = own_arguments


def _run(stock_pipeline: Callable[[str], None]) -> None:
    # Imported only now that this BasicSR is known to have what they need.
    from .launch import note_failure
    from .pipeline import finish

    try:
        stock_pipeline(str(Path.cwd()))
    except (Exception, KeyboardInterrupt):
        note_failure()
        raise
    finally:
        finish()
