"""The error that users can act on."""

import sys
from types import TracebackType


class CasdyfError(Exception):
    """Bad input or a failed run. The message names the file or key, and is printed alone."""


def one_line(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def report(error: CasdyfError) -> None:
    print(f"Error: {error}", file=sys.stderr)


def report_without_traceback() -> None:
    """For BasicSR's scripts, where no code of ours is outermost."""
    earlier = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, CasdyfError):
            report(error)
        else:
            earlier(kind, error, traceback)

    sys.excepthook = hook
