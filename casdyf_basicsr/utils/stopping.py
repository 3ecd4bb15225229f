"""Reasons to stop, held until all ranks are between two steps and can save."""

import signal
import threading
from typing import Any

from . import ranks
from .errors import CasdyfError

_ALWAYS = (signal.SIGINT, signal.SIGTERM)
# A closed terminal, and the warnings of job schedulers. Windows has none of them.
_IF_FATAL = [getattr(signal, name) for name in ("SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU") if hasattr(signal, name)]
STOP_SIGNALS = (*_ALWAYS, *_IF_FATAL)


class StopRequest:
    """Notes a signal or an error in `reason`, so that the run can finish its step and save before it stops."""

    def __init__(self) -> None:
        self.reason: CasdyfError | signal.Signals | None = None
        self._earlier_handlers: dict[signal.Signals, Any] = {}

    def listen(self) -> None:
        """Catch the signals that would end the run. Any other, such as SIGHUP under nohup, is left alone."""
        if threading.current_thread() is threading.main_thread():
            fatal = [number for number in _IF_FATAL if signal.getsignal(number) == signal.SIG_DFL]
            self._earlier_handlers = {number: signal.signal(number, self._on_signal) for number in (*_ALWAYS, *fatal)}

    def stop_listening(self) -> None:
        while self._earlier_handlers:
            signal.signal(*self._earlier_handlers.popitem())

    def agreed(self) -> CasdyfError | signal.Signals | None:
        """Return the first reason that any rank has. All ranks must ask at the same point."""
        if not ranks.anywhere(self.reason is not None):
            return None
        return next(reason for reason in ranks.gather(self.reason) if reason is not None)

    def _on_signal(self, number: int, _: object) -> None:
        self.reason = self.reason or signal.Signals(number)
        if number == signal.SIGINT:  # a second Ctrl-C stops at once
            signal.signal(signal.SIGINT, signal.default_int_handler)
