"""The loader's worker processes, kept from taking the run with them when they die or freeze.

PyTorch waits for a frozen worker for ever, and reports a dead one by raising in the middle of whatever is running,
such as an update or a save. Here a thread does the waiting, and trouble arrives in place of a batch.
"""

import atexit
import multiprocessing
import queue
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import cv2
from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling

from ..utils.errors import CasdyfError, one_line
from ..utils.stopping import STOP_SIGNALS

_POLL_SECONDS = 0.1
_SECONDS_TO_STOP = 2


class Workers:
    """Starts the workers of `loader`, whose `worker_init_fn` should be `start_worker`."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        others = set(multiprocessing.active_children())
        self._batches = cast(Any, iter(loader))
        self._processes = set(multiprocessing.active_children()) - others
        # PyTorch's SIGCHLD handler raises for the death of any worker on its list, even one that `close` has killed.
        signal_handling._remove_worker_pids(id(self._batches))
        self._batches._worker_pids_set = False
        self._ready: queue.Queue[Any] = queue.Queue(1)
        self._closing = threading.Event()
        self._closed = threading.Event()
        for job in (self._receive, self._ask_to_exit):  # both now, since no thread can start at exit
            threading.Thread(target=job, daemon=True).start()
        atexit.register(self.close)

    def next(self, interrupted: Callable[[], bool]) -> Any:
        """Return the next batch, or the CasdyfError that says why there is none."""
        while True:
            with suppress(queue.Empty):
                batch = self._ready.get(timeout=_POLL_SECONDS)
                return (self._worker_error() or batch) if isinstance(batch, CasdyfError) else batch
            if interrupted():
                return CasdyfError("Stopped while waiting for a batch.")
            if death := self._worker_error():
                return death

    def close(self) -> None:
        """Stop the workers. They ignore the SIGTERM with which Python would end them at exit."""
        atexit.unregister(self.close)
        self._closing.set()
        self._closed.wait(_SECONDS_TO_STOP)
        for process in self._processes:
            process.kill()
        self._closed.wait(_SECONDS_TO_STOP)

    def _worker_error(self) -> CasdyfError | None:
        for process in self._processes:
            if code := process.exitcode:
                how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
                return CasdyfError(
                    f"A loader worker {how}. If memory or /dev/shm ran out, lower datasets.train.num_worker_per_gpu."
                )
        return None

    def _receive(self) -> None:
        try:
            for batch in self._batches:
                self._enqueue(batch)
        except Exception as error:
            # A dying worker's connection breaks before its exit status can be read, and `next` looks for that status.
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while not self._worker_error() and time.monotonic() < deadline and not self._closing.is_set():
                time.sleep(_POLL_SECONDS)
            self._enqueue(CasdyfError(f"The training loader failed: {one_line(error)}"))

    def _enqueue(self, batch: Any) -> None:
        while not self._closing.is_set():
            with suppress(queue.Full):
                self._ready.put(batch, timeout=_POLL_SECONDS)
                return

    def _ask_to_exit(self) -> None:
        """Shut the workers down. It has a thread, since PyTorch waits for ever for a lock that a dead worker holds."""
        self._closing.wait()
        self._batches._shutdown_workers()
        self._closed.set()


def start_worker(_: int) -> None:
    # Terminals and schedulers signal the whole process group, and the main process must outlive that to save.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    cv2.setNumThreads(0)
