"""Runs that are killed, signalled, starved of disk or fed bad data lose nothing.

CASDYF_TEST_KILLS=20 runs the long form of the kill test.
"""

import errno
import os
import random
import signal
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from jobs import Job, run_to_the_end
from support import QUICK, RUN, TINY, assert_identical, cut_off, load, train
from tiny_runs import CHEAP, OFTEN, QUIET, RESUME, assert_same_run, contents, resume, start, step_of

from casdyf_basicsr.data import PairedHazeDataset
from casdyf_basicsr.models.train_step import TrainStep
from casdyf_basicsr.models.validation import Validation
from casdyf_basicsr.utils.errors import CasdyfError

KILLS = int(os.environ.get("CASDYF_TEST_KILLS", "2"))
ENDLESS = [*CHEAP, "train:total_iter=10000000", "logger:save_checkpoint_freq=10000000", "val:val_freq=10000000"]
WORKER = "datasets:train:num_worker_per_gpu=1"
ranks = pytest.mark.parametrize("ranks", [1, 2])

# Holds the run at one moment, so that a kill lands there however busy the machine is.
PAUSE = """
import itertools, os, time
from casdyf_basicsr.models.update import GuardedUpdate

owner, name = {where}
real, calls = getattr(owner, name), itertools.count(1)

def pausing(*arguments):
    if counts(*arguments) and next(calls) == {call}:
        os.write(1, b"Paused.")
        time.sleep(3600)
    return real(*arguments)

def counts(first, *_):
    return name != "replace" or str(first).endswith((".pth", ".state"))

setattr(owner, name, pausing)
"""
IN_A_SAVE, IN_A_STEP = '__import__("pathlib").Path, "replace"', 'GuardedUpdate, "apply"'


def importing(source):
    name = f"module_{len(list(Path().glob('module_*.py')))}"
    Path(f"{name}.py").write_text(source)
    return f"custom_imports:imports=[{name}]"


def assert_saved_once(job):
    (state,) = (RUN / "training_states").iterdir()
    assert f"Saved step {state.stem}." in job.output
    assert step_of("latest") == int(state.stem) >= 3


@pytest.mark.slow
@ranks
def test_killed_in_saves_and_steps_it_ends_bit_identical(ranks):
    steps = 4 * KILLS + 2
    overrides = [*TINY, *OFTEN, *QUIET, f"train:total_iter={steps}"]
    run_to_the_end(ranks, *overrides, "name=unbroken")
    chance, cut_saves = random.Random(ranks), 0
    for kill in range(KILLS):
        where, call = (IN_A_STEP, chance.randint(2, 4)) if kill % 2 else (IN_A_SAVE, chance.randint(4, 7))
        pause = importing(PAUSE.format(where=where, call=call))
        with Job(ranks, *overrides, pause, f"datasets:train:num_worker_per_gpu={kill % 2}") as job:
            job.wait_for("Paused.")
        cut_saves += any(RUN.glob("*/.partial-*"))
    assert cut_saves == (KILLS + 1) // 2
    assert 2 <= step_of("latest") < steps
    run_to_the_end(ranks, *overrides, torchrun=ranks == 2)
    assert_same_run("unbroken", steps)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1])
def test_a_signal_to_the_whole_group_saves_first(number):
    as_in_a_terminal = importing("import signal; signal.signal(signal.SIGHUP, signal.SIG_DFL)")
    with Job(1, *ENDLESS, WORKER, as_in_a_terminal) as job:
        job.wait_for("iter:       3")
        job.signal(number)
        assert job.end() == [128 + number]
    assert_saved_once(job)
    assert "Traceback" not in job.output


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_torchrun_saves_first(number):
    with Job(2, *ENDLESS, WORKER, torchrun=True) as job:
        job.wait_for("iter:       3")
        job.signal(number)
        job.end()
    assert_saved_once(job)


def test_under_nohup_a_closed_terminal_does_not_stop_it(monkeypatch):
    run = TrainStep.run
    monkeypatch.setattr(TrainStep, "run", lambda *x: (os.kill(os.getpid(), signal.SIGHUP), run(*x)))
    earlier = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        start()
    finally:
        signal.signal(signal.SIGHUP, earlier)
    assert step_of("latest") == 8


@pytest.mark.slow
@ranks
def test_a_killed_worker_ends_the_run_saved(ranks):
    with Job(ranks, *ENDLESS, "datasets:train:num_worker_per_gpu=2") as job:
        job.wait_for("iter:       3")
        job.workers()[-1].kill()
        assert job.end() == [1] * ranks
    assert "Error: A loader worker was killed" in job.output
    assert_saved_once(job)


@pytest.mark.slow
def test_with_a_frozen_worker_sigterm_still_saves_and_ends_it():
    freezing = importing(
        "import itertools, os, signal\n"
        "from casdyf_basicsr.data.stream import Batches\n"
        "real, calls = Batches.__getitem__, itertools.count(1)\n"
        "Batches.__getitem__ = lambda *x: real(*x) if next(calls) < 8 else os.kill(os.getpid(), signal.SIGSTOP)\n"
    )
    with Job(1, *ENDLESS, WORKER, freezing) as job:
        job.wait_for("iter:       3")
        (worker,) = job.workers()
        while worker.status() != psutil.STATUS_STOPPED:
            job.wait_for("")
        job.signal(signal.SIGTERM)
        assert job.end() == [143]
        assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE
    assert_saved_once(job)


@pytest.mark.slow
@ranks
def test_a_live_run_keeps_its_name_until_it_dies(ranks):
    pause = importing(PAUSE.format(where=IN_A_STEP, call=3))
    with Job(ranks, *CHEAP, WORKER, pause) as job:
        job.wait_for("Paused.")
        files = set(RUN.parent.rglob("*"))
        for attempt in (start, resume):
            with pytest.raises(CasdyfError, match=r"Another run is using .*casdyf_its"):
                attempt()
        assert set(RUN.parent.rglob("*")) == files
        start("name=other")

        for worker in job.workers():  # so that they outlive the trainers
            worker.suspend()
        for trainer in job.leaders:
            trainer.kill()
        job.end()
        resume(f"datasets:train:batch_size_per_gpu={2 * ranks}")
    assert step_of("latest") == 8


def test_a_validation_that_was_cut_short_is_done_on_resuming(monkeypatch):
    falling = "val:metrics:psnr:better=lower"  # so that the first validation stays the best
    start(falling, "name=unbroken")
    assert step_of("best", "experiments/unbroken") == 4
    score = Validation._score
    with monkeypatch.context() as patch:
        patch.setattr(Validation, "_score", lambda *args: (os.kill(os.getpid(), signal.SIGTERM), score(*args))[1])
        with pytest.raises(SystemExit):
            start(falling)
    assert not (RUN / "models/net_g_best.pth").exists()
    resume(falling)
    assert_same_run("unbroken", 8)


def test_a_fault_in_the_users_own_code_costs_no_step(monkeypatch):
    rarely = "logger:save_checkpoint_freq=100"
    with monkeypatch.context() as patch:
        patch.setattr(Validation, "_score", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            start(rarely)
    assert step_of("latest") == 4

    item, lives = PairedHazeDataset.__getitem__, iter(range(3 + 2))  # the validation set, and one batch
    monkeypatch.setattr(PairedHazeDataset, "__getitem__", lambda *args: (1 / (1 + next(lives, -1)), item(*args))[1])
    with pytest.raises(CasdyfError, match=r"(?s)datasets\.train could not make a batch.*ZeroDivisionError"):
        resume(rarely)
    assert step_of("latest") == 5


@pytest.mark.slow
def test_a_failed_save_stops_the_run_and_keeps_the_last_good_one():
    overrides = [*QUICK, *OFTEN, "val=~"]
    train(*overrides, "train:total_iter=2")
    before = contents(RUN / "models"), contents(RUN / "training_states")
    no_room = importing("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))")
    with Job(1, *overrides, no_room) as job:
        assert job.end() == [1]
    assert f"Error: Cannot write {RUN.absolute()}/models/net_g_4.pth" in job.output
    assert (contents(RUN / "models"), contents(RUN / "training_states")) == before


@pytest.mark.slow
def test_many_nan_batches_in_a_row_stop_the_run(monkeypatch):
    train("val=~")
    before = load(RUN / "models/net_g_4.pth")["params"]
    item = PairedHazeDataset.__getitem__
    monkeypatch.setattr(PairedHazeDataset, "__getitem__", lambda *args: item(*args) | {"gt": item(*args)["gt"] / 0})
    longer = "val=~", "train:total_iter=99", "train:max_skipped_steps=5", "logger:save_checkpoint_freq=8"
    with pytest.raises(CasdyfError, match="step 9: the loss or gradient was not finite 5 times in a row"):
        train(*longer, flags=RESUME)
    assert_identical(load(RUN / "models/net_g_8.pth")["params"], before)
    assert all(x.isfinite().all() for x in before.values())


@pytest.mark.slow
@ranks
def test_a_damaged_image_ends_the_run_by_name_and_nothing_is_lost(ranks):
    overrides = [*CHEAP, "logger:save_checkpoint_freq=100", "datasets:train:prefetch_mode=cpu", WORKER]
    run_to_the_end(ranks, *overrides, "name=unbroken")
    image = Path("datasets/ITS/hazy/1_2_0.9.png")
    whole = image.read_bytes()
    cut_off(image)
    with Job(ranks, *overrides) as job:
        assert job.end() == [1] * ranks
    assert f"Error: Cannot decode {image}" in job.output
    assert "Saved step" in job.output
    image.write_bytes(whole)
    run_to_the_end(ranks, *overrides)
    assert_same_run("unbroken", 8)


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_still_trains_and_resumes(monkeypatch, number):
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(number, os.strerror(number))))
    start("train:total_iter=2")
    resume()
    assert step_of("latest") == 8
