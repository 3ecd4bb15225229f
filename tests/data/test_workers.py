"""What the run is told when a batch can't be received."""

import os
import signal
import threading

import pytest
from torch.utils.data import DataLoader

from casdyf_basicsr.data.workers import Workers, start_worker


class BreaksOnArrival:
    def __init__(self, worker_dies):
        self.worker_dies = worker_dies

    def __reduce__(self):
        return break_the_connection, (os.getpid(), self.worker_dies)


def break_the_connection(worker, worker_dies):
    if worker_dies:
        threading.Timer(0.2, os.kill, (worker, signal.SIGKILL)).start()
    raise ConnectionResetError("reset by peer")


@pytest.mark.parametrize(("worker_dies", "message"), [(True, "A loader worker was killed"), (False, "reset by peer")])
def test_a_broken_connection_is_put_down_to_its_cause(worker_dies, message):
    workers = Workers(DataLoader([BreaksOnArrival(worker_dies)], None, num_workers=1, worker_init_fn=start_worker))
    try:
        assert message in str(workers.next(lambda: False))
    finally:
        workers.close()
