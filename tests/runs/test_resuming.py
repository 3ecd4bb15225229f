"""Runs that are killed, signalled, starved of disk or fed bad data lose nothing.

CASDYF_TEST_KILLS=20 runs the long form of the kill test.
"""

import os
import random
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from support import (
    QUICK,
    RUN,
    TINY,
    TORCHRUN,
    TRAIN_ITS,
    TWO_RANKS,
    assert_identical,
    cut_off,
    load,
    shell,
    train,
    write_its,
)  # fmt: skip

from casdyf_basicsr.data import PairedHazeDataset
from casdyf_basicsr.models.validation import Validation
from casdyf_basicsr.utils.errors import CasdyfError

KILLS = int(os.environ.get("CASDYF_TEST_KILLS", "2"))
RESUME = ["--auto_resume"]
OFTEN = ["logger:save_checkpoint_freq=2", "val:val_freq=4", "train:ema_decay=0.9", "train:total_iter=8"]
ranks = pytest.mark.parametrize("ranks", [1, 2])


@pytest.fixture(autouse=True)
def _data(_isolated):
    write_its()


def command(ranks, *overrides):
    start = [sys.executable] if ranks == 1 else TORCHRUN
    flags = [*RESUME, *TWO_RANKS * (ranks - 1)]
    return [*start, "-m", "basicsr.train", "-opt", TRAIN_ITS, *flags, "--force_yml", *overrides]


def launch(arguments):
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0)


def read_until(process, text):
    assert any(text in line for line in process.stdout), f"the run ended before it said {text!r}"


def assert_same_run(name, steps):
    for file in ("models/net_g_latest.pth", "models/net_g_best.pth", f"training_states/{steps}.state"):
        resumed, unbroken = load(RUN / file), load(RUN.with_name(name) / file)
        assert resumed.pop("network", None) == unbroken.pop("network", None)
        assert_identical(resumed, unbroken)


@ranks
def test_killed_at_random_moments_it_ends_bit_identical(ranks):
    steps = 4 * KILLS + 4
    overrides = [*TINY, *OFTEN, f"train:total_iter={steps}"]
    shell(*command(ranks, *overrides, "name=unbroken"))
    chance, cut_saves = random.Random(ranks), 0
    for kill in range(KILLS):
        process = launch(command(ranks, *overrides, f"datasets:train:num_worker_per_gpu={kill % 2}"))
        read_until(process, "Saving models")
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        if kill % 2:
            time.sleep(chance.uniform(0.5, 1.5))
        else:
            while process.poll() is None and not any(RUN.glob("*/.partial-*")):
                pass
        for member in reversed(family):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        assert process.wait() == -signal.SIGKILL
        process.stdout.close()
        cut_saves += any(RUN.glob("*/.partial-*"))
    print(f"{cut_saves} of {KILLS} kills left a half-written file")
    shell(*command(ranks, *overrides))
    assert_same_run("unbroken", steps)


@ranks
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_saves_first(ranks, number):
    process = launch(command(ranks, *QUICK, "train:total_iter=100000", "datasets:train:num_worker_per_gpu=1"))
    read_until(process, "iter:       3")
    os.killpg(process.pid, number)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 128 + number or ranks == 2
    (state,) = (RUN / "training_states").iterdir()
    assert f"Saved step {state.stem}." in output
    assert load(RUN / "models/net_g_latest.pth")["iter"] == int(state.stem) >= 3


@ranks
def test_a_live_run_keeps_its_name_until_it_dies(ranks):
    endless = ["train:total_iter=100000", "logger:save_checkpoint_freq=2", "datasets:train:num_worker_per_gpu=1"]
    process = launch(command(ranks, *QUICK, *endless))
    read_until(process, "iter:       3")
    family = psutil.Process(process.pid).children(recursive=True)
    trainers = psutil.Process(process.pid).children() if ranks == 2 else [psutil.Process(process.pid)]
    try:
        for member in {*trainers, *family}:
            member.suspend()
        files = set(RUN.parent.rglob("*"))
        for flags in ([], RESUME):
            with pytest.raises(CasdyfError, match=r"Another run is using .*casdyf_its"):
                train(*endless, flags=flags)
        assert set(RUN.parent.rglob("*")) == files
        train("name=other")

        for trainer in trainers:  # the loader's workers outlive them
            trainer.kill()
        process.wait()
        train("train:total_iter=40", flags=RESUME)
        assert load(RUN / "models/net_g_latest.pth")["iter"] == 40
    finally:
        for member in {*trainers, *family}:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.stdout.close()


def test_a_validation_that_was_cut_short_is_done_on_resuming(monkeypatch):
    falling = [*OFTEN, "val:metrics:psnr:better=lower"]  # so that the first validation stays the best
    train(*falling, "name=unbroken")
    assert load("experiments/unbroken/models/net_g_best.pth")["iter"] == 4
    score = Validation._score
    with monkeypatch.context() as patch:
        patch.setattr(Validation, "_score", lambda *args: (os.kill(os.getpid(), signal.SIGTERM), score(*args))[1])
        with pytest.raises(SystemExit):
            train(*falling)
    assert not (RUN / "models/net_g_best.pth").exists()
    train(*falling, flags=RESUME)
    assert_same_run("unbroken", 8)


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_off, flip_a_byte, Path.unlink])
@pytest.mark.parametrize("file", ["models/net_g_8.pth", "training_states/8.state"])
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(damage, file, log):
    train(*OFTEN, "manual_seed=~")
    unbroken = load(RUN / "models/net_g_8.pth")["params"]
    damage(RUN / file)
    train(*OFTEN, "manual_seed=~", flags=RESUME)
    assert "Resuming training from epoch: 1, iter: 6" in log.text
    assert "Falling back" in log.text or (damage, file[-5:]) == (Path.unlink, "state")
    assert_identical(load(RUN / "models/net_g_8.pth")["params"], unbroken)


def test_with_every_checkpoint_damaged_it_does_not_start_again():
    train()
    cut_off(RUN / "training_states/4.state")
    with pytest.raises(CasdyfError, match=r"No checkpoint .* can be resumed.*4\.state"):
        train(flags=RESUME)
    assert {path.name for path in Path("experiments").iterdir()} == {"casdyf_its", ".casdyf_its.lock"}


def test_a_finished_run_extends_and_is_pruned_only_on_request():
    train(*OFTEN)
    with pytest.raises(CasdyfError, match=r"past train\.total_iter"):
        train(*OFTEN, "train:total_iter=6", flags=RESUME)
    train(*OFTEN, flags=RESUME)
    train(*OFTEN, "train:total_iter=11", flags=RESUME)
    assert len(list((RUN / "training_states").iterdir())) == 6
    train(*OFTEN, "train:total_iter=12", "logger:keep_checkpoints=2", flags=RESUME)
    kept = {path.stem.removeprefix("net_g_") for path in RUN.glob("*/*.*")}
    assert kept == {"11", "12", "best", "latest"}


def test_a_failed_save_stops_the_run_and_keeps_the_last_good_one():
    train(*OFTEN, "train:total_iter=2")
    before = {path: path.read_bytes() for path in RUN.glob("*/*.*")}

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    output = shell(*command(1, *QUICK, *OFTEN, "val=~"), succeeds=False, preexec_fn=no_room)
    assert f"Error: Cannot write {RUN.absolute()}/models/net_g_4.pth" in output
    assert {path: path.read_bytes() for path in RUN.glob("*/*.*")} == before


def test_many_nan_batches_in_a_row_stop_the_run(monkeypatch):
    train()
    before = load(RUN / "models/net_g_4.pth")["params"]
    item = PairedHazeDataset.__getitem__
    monkeypatch.setattr(PairedHazeDataset, "__getitem__", lambda *args: item(*args) | {"gt": item(*args)["gt"] / 0})
    monkeypatch.setattr(Validation, "run", lambda *_: [("", {})])
    with pytest.raises(CasdyfError, match="step 9: the loss or gradient was not finite 5 times in a row"):
        train("train:total_iter=99", "train:max_skipped_steps=5", "logger:save_checkpoint_freq=8", flags=RESUME)
    assert_identical(load(RUN / "models/net_g_8.pth")["params"], before)
    assert all(x.isfinite().all() for x in before.values() if torch.is_floating_point(x))


@ranks
def test_a_damaged_image_ends_the_run_by_name_and_nothing_is_lost(ranks):
    overrides = [
        *QUICK,
        "train:total_iter=6",
        "datasets:train:prefetch_mode=cpu",
        "datasets:train:num_worker_per_gpu=1",
    ]
    shell(*command(ranks, *overrides, "name=unbroken"))
    image = Path("datasets/ITS/hazy/1_2_0.9.png")
    whole = image.read_bytes()
    cut_off(image)
    output = shell(*command(ranks, *overrides), succeeds=False)
    assert f"Error: Cannot decode {image}" in output
    assert "Saved step" in output
    image.write_bytes(whole)
    shell(*command(ranks, *overrides))
    assert_same_run("unbroken", 6)
