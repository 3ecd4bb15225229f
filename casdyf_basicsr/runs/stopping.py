"""Reasons to stop, held until all ranks are between two steps and can save."""

import signal
import threading
from typing import Any

from ..utils import ranks
from ..utils.errors import CasdyfError

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequest:
    def __init__(self) -> None:
        self.reason: CasdyfError | signal.Signals | None = None
        self._earlier_handlers: dict[signal.Signals, Any] = {}

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._earlier_handlers = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}

    def stop_listening(self) -> None:
        while self._earlier_handlers:
            signal.signal(*self._earlier_handlers.popitem())

    def agreed(self) -> CasdyfError | signal.Signals | None:
        """The first reason that any rank has. All ranks must ask at the same point."""
        if not ranks.anywhere(self.reason is not None):
            return None
        return next(reason for reason in ranks.gather(self.reason) if reason is not None)

    def _on_signal(self, number: int, _: object) -> None:
        self.reason = self.reason or signal.Signals(number)
        if number == signal.SIGINT:  # a second Ctrl-C stops at once
            signal.signal(signal.SIGINT, signal.default_int_handler)
