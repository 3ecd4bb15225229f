"""An error inside a training step saves the step before it, and resuming ends as an unbroken run does."""

from itertools import count
from pathlib import Path

import pytest
import torch
from jobs import Job, run_to_the_end
from support import QUICK, RUN, assert_identical, load, train
from tiny_runs import OFTEN, QUIET, RESUME, assert_same_run, step_of

from casdyf_basicsr.losses import Objective
from casdyf_basicsr.models.ema import MovingAverage
from casdyf_basicsr.models.train_step import TrainStep
from casdyf_basicsr.models.update import GuardedUpdate

pytestmark = pytest.mark.slow
WITH_BATCH_NORM = [*QUICK, *OFTEN, *QUIET, "logger:save_checkpoint_freq=4"]
FAILS_ON_ONE_RANK = """
import itertools, os, time
from casdyf_basicsr.losses import Objective

real, calls = Objective.forward, itertools.count(1)
fault = lambda: 1 / 0 if os.environ["RANK"] == "{rank}" else time.sleep(3600)
Objective.forward = lambda *args: fault() if next(calls) == 7 else real(*args)
"""


def run(*overrides, **settings):
    train(*overrides, base=WITH_BATCH_NORM, **settings)


def fail(owner, name, call, *overrides, **settings):
    real, calls = getattr(owner, name), count(1)

    def failing(*arguments, **keywords):
        if next(calls) == call:
            raise MemoryError
        return real(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(owner, name, failing)
        run(*overrides, **settings)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(TrainStep, "feed"), (GuardedUpdate, "begin_step"), (Objective, "forward"), (torch.optim.Adam, "step")],
    ids=["feeding", "before the forward pass", "after the forward pass", "in the update"],
)
def test_the_step_before_the_error_is_saved(owner, name, log):
    run("name=unbroken", "logger:save_checkpoint_freq=2")
    fail(owner, name, 7)
    assert "Saved step 6" in log.text
    saved, unbroken = (load(folder / "models/net_g_6.pth") for folder in (RUN, RUN.with_name("unbroken")))
    for key in ("params", "params_ema"):
        assert_identical(saved[key], unbroken[key])
    run(flags=RESUME)
    assert_same_run("unbroken", 8)


def test_an_error_in_the_first_step_of_a_branch_saves_the_state_that_it_started_from():
    run("name=a")
    fail(TrainStep, "feed", 1, "path:resume_state=experiments/a/training_states/4.state")
    assert step_of("latest") == 4
    run(flags=RESUME)
    assert_same_run("a", 8)


def test_a_half_applied_update_is_never_saved(log):
    run("name=unbroken")
    fail(MovingAverage, "update", 7)  # after Adam, and before the EMA
    assert "Step 6 is not saved" in log.text
    assert step_of("latest") == 4
    run(flags=RESUME)
    assert_same_run("unbroken", 8)


@pytest.mark.parametrize("rank", [0, 1])
def test_the_rank_that_fails_saves_without_the_others(rank):
    """Under NCCL the others would wait in an all-reduce until they are killed. Here they are frozen."""
    run_to_the_end(2, *WITH_BATCH_NORM, "name=unbroken")
    Path("failing.py").write_text(FAILS_ON_ONE_RANK.format(rank=rank))
    with Job(2, *WITH_BATCH_NORM, "custom_imports:imports=failing") as job:
        job.wait_for("Saved step 6")
    assert step_of("latest") == 6
    run_to_the_end(2, *WITH_BATCH_NORM)
    assert_same_run("unbroken", 8)
