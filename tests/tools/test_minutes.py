"""`casdyf train --minutes` scales every count of steps, and drops nothing that the user wrote."""

import re
import shlex
import time
from pathlib import Path

import pytest
from basicsr.utils.registry import MODEL_REGISTRY
from support import RUN, TRAIN_ITS, assert_identical, casdyf, write_its
from tiny_runs import CHEAP, saved, step_of

from casdyf_basicsr.models import DehazeModel
from casdyf_basicsr.runs.experiment import last_options
from casdyf_basicsr.utils.errors import CasdyfError

LONG = "train:total_iter=1200"
"""A hundred times what fits into 0.2 minutes."""
GAN = [
    "network_d={type: UNetDiscriminatorSN, num_in_ch: 3, num_feat: 2}",
    "train:optim_d={type: Adam, lr: 1e-4}",
    "train:gan_opt={type: GANLoss, gan_type: vanilla}",
]


@pytest.fixture(autouse=True)
def clock(_isolated, monkeypatch):
    """A step takes a second, until a test changes that."""
    write_its()
    clock = {"now": 0.0, "step": 1.0}
    feed_data = DehazeModel.feed_data

    def feed_and_wait(model, batch):
        clock["now"] += clock["step"]
        feed_data(model, batch)

    monkeypatch.setattr(time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(DehazeModel, "feed_data", feed_and_wait)
    return clock


def train(*settings, flags=("--auto_resume",)):
    return casdyf("train", "-opt", TRAIN_ITS, *flags, "--force_yml", *CHEAP, "val=~", *settings)


def train_for(minutes, *settings, flags=("--auto_resume",)):
    return train(*settings, flags=[*flags, "--minutes", minutes])


def advice(error):
    return shlex.split(str(error.value).partition("--force_yml ")[2])


@pytest.mark.parametrize(
    ("settings", "key", "scaled"),
    [
        (["train:warmup_iter=300"], "train.warmup_iter", 3),
        (["train:warmup_iter=1199"], "train.warmup_iter", 11),
        (["train:scheduler:periods=[360, 360, 480]"], "train.scheduler.periods", [4, 3, 5]),
        (["train:scheduler={type: MultiStepLR, milestones: [600, 900]}"], "train.scheduler.milestones", [6, 9]),
        (
            ["train:scheduler={type: MultiStepLR, milestones: [300], restarts: [0, 600], restart_weights: [1, 0.5]}"],
            "train.scheduler.restarts",
            [0, 6],
        ),
        ([*GAN, "train:net_d_init_iters=400", "train:net_d_iters=7"], "train.net_d_init_iters", 4),
        (["val={val_freq: 600, metrics: psnr}"], "val.val_freq", 6),
    ],
)
def test_each_count_of_steps_keeps_its_share_of_the_run(settings, key, scaled):
    train_for(0.2, LONG, *settings)
    value = last_options(RUN)
    for part in key.split("."):
        value = value[part]
    assert (value, step_of("latest")) == (scaled, 12)


@pytest.mark.parametrize("minutes", ["inf", "nan", "1e308", "0", "-1"])
def test_a_time_that_no_run_takes_is_refused(minutes):
    with pytest.raises(CasdyfError, match="--minutes must be above 0 and at most 525,600"):
        train_for(minutes)
    assert not RUN.exists()


def test_a_time_that_leaves_a_stage_no_step_is_refused():
    with pytest.raises(CasdyfError, match=r"--minutes 0\.2 is too short: it makes datasets:train:iters \[12, 0\]"):
        train_for(0.2, LONG, "datasets:train:iters=[1190, 10]", "datasets:train:gt_sizes=[16, 8]")


def test_the_same_command_resumes_to_the_same_end_on_a_slower_machine(clock):
    train_for(0.2, LONG, "train:warmup_iter=300")
    unbroken = saved()
    for step in (8, 10, 12):
        (RUN / f"training_states/{step}.state").unlink()
    clock["step"] = 2.0
    train_for(0.2, LONG, "train:warmup_iter=300")
    assert_identical(saved(), unbroken)


@pytest.mark.parametrize(("minutes", "total"), [(0.2, 2400), (0.4, 1200)])
def test_another_length_is_refused_on_resuming_and_the_advice_extends_the_run(minutes, total):
    stages = "datasets:train:iters=[600, 600]", "datasets:train:gt_sizes=[16, 8]"
    train_for(0.2, LONG, *stages)
    with pytest.raises(CasdyfError, match=r"began with --minutes 0\.2 and train\.total_iter: 1200") as error:
        train_for(minutes, f"train:total_iter={total}", *stages)
    train(*stages, *advice(error), "train:total_iter=14")
    assert step_of("latest") == 14


def test_another_count_is_scaled_as_at_the_start_on_resuming():
    train_for(0.2, LONG, "train:warmup_iter=300")
    (RUN / "training_states/12.state").unlink()
    train_for(0.2, LONG, "train:warmup_iter=500")
    assert last_options(RUN)["train"]["warmup_iter"] == 5


def test_a_run_that_began_without_minutes_does_not_take_them():
    train("train:total_iter=2")
    with pytest.raises(CasdyfError, match="no record of having begun with --minutes"):
        train_for(0.2, LONG)
    with pytest.raises(CasdyfError, match=r"does not go with path\.resume_state"):
        train_for(0.2, LONG, "name=branch", f"path:resume_state={RUN}/training_states/2.state")


def test_a_damaged_record_is_named():
    train_for(0.05, LONG)
    (RUN / "minutes.json").write_text("{")
    with pytest.raises(CasdyfError, match=r"Cannot read .*minutes\.json.*--force_yml train:total_iter=3"):
        train_for(0.05, LONG)


def test_a_debug_run_does_not_take_the_steps_of_the_real_one():
    train("train:total_iter=2")
    train_for(0.1, LONG, flags=["--auto_resume", "--debug"])
    assert step_of("latest", Path("experiments/debug_casdyf_its")) == 6


def test_a_subclass_is_scaled_unless_a_key_of_its_own_could_count_steps(monkeypatch):
    class Ramped(DehazeModel):
        class Settings(DehazeModel.Settings):
            ramp: int = 0
            weight: float = 1

    monkeypatch.setitem(MODEL_REGISTRY._obj_map, "Ramped", Ramped)
    with pytest.raises(CasdyfError, match=re.escape("Ramped's train.ramp counts steps")) as error:
        train_for(0.1, LONG, "model_type=Ramped", "train:ramp=600")
    assert advice(error) == ["train:total_iter=6"]
    train_for(0.1, LONG, "model_type=Ramped", "train:weight=2")
    assert step_of("latest") == 6


def test_another_model_is_refused_whatever_keys_its_file_has():
    stock = "model_type=SRModel", "train:scheduler:periods=[8]", "train:cuda_graph=false"
    with pytest.raises(CasdyfError, match="--minutes needs DehazeModel"):
        train_for(0.1, *stock)
