import logging
import os
import signal

import mmengine  # noqa: F401  (its first import writes a cache, which parallel workers would race for)
import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # the same rounding here, in subprocesses and under torchrun
torch.set_num_threads(1)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Each test is seeded and has a working directory of its own. A failed run leaves no signal handler behind."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def own(monkeypatch):
    """Registers a model with these members, and returns the setting that chooses it."""
    from basicsr.utils.registry import MODEL_REGISTRY

    from casdyf_basicsr.models import DehazeModel

    def register(**members):
        monkeypatch.setitem(MODEL_REGISTRY._obj_map, "Own", type("Own", (DehazeModel,), members))
        return "model_type=Own"

    return register


@pytest.fixture
def log(caplog):
    """What BasicSR's logger, which doesn't propagate, says in this process."""
    from basicsr.utils import get_root_logger

    logger = get_root_logger()
    logger.setLevel(logging.INFO)
    logger.addHandler(caplog.handler)
    yield caplog
    logger.removeHandler(caplog.handler)
