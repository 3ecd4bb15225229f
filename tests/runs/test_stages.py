"""Crop and batch sizes that step during a run."""

import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import RUN, assert_identical, load, train
from tiny_runs import assert_same_run, resume, saved, start

from casdyf_basicsr.data.settings import LoaderSettings
from casdyf_basicsr.data.stream import Course, stream_from
from casdyf_basicsr.models.train_step import TrainStep
from casdyf_basicsr.utils.errors import CasdyfError

STAGES = [
    "datasets:train:iters=[3, 2, 1]",
    "datasets:train:gt_sizes=[8, 16, 24]",
    "datasets:train:mini_batch_sizes=[4, 3, 1]",
]
SHAPES = [(4, 3, 8, 8)] * 3 + [(3, 3, 16, 16)] * 2 + [(1, 3, 24, 24)] * 3


@pytest.fixture
def shapes(monkeypatch):
    seen, feed = [], TrainStep.feed
    monkeypatch.setattr(TrainStep, "feed", lambda *x: (seen.append(tuple(x[1]["train"]["lq"].shape)), feed(*x)))
    return seen


def test_sizes_step_and_resume_exactly_inside_a_stage_and_between_two(shapes):
    start(*STAGES, "name=unbroken", "datasets:train:gt_size=~")
    assert shapes == SHAPES
    assert load("experiments/unbroken/training_states/8.state")["position"] == 12 + 6 + 3
    for step, workers in ((3, 0), (4, 2)):  # 3 was saved because a stage ends there
        state = f"path:resume_state=experiments/unbroken/training_states/{step}.state"
        start(*STAGES, state, f"datasets:train:num_worker_per_gpu={workers}")
        assert_same_run("unbroken", 8)

    resume(*STAGES, "datasets:train:iters=[3, 2, 4]", "train:total_iter=9")
    assert load(RUN / "training_states/9.state")["position"] == 22
    with pytest.raises(CasdyfError, match=r"datasets\.train\.iters was \[3, 2, 4\], and is now \[2, 2, 1\]"):
        resume(*STAGES, "datasets:train:iters=[2, 2, 1]", "train:total_iter=9")


def test_basicsrs_own_set_follows_the_stages(shapes):
    shutil.copytree("datasets/ITS/clear", "lq")
    start(*STAGES, "datasets:train:type=PairedImageDataset", "datasets:train:dataroot_lq=lq")
    assert shapes == SHAPES


def test_lists_of_unequal_length_are_refused():
    with pytest.raises(CasdyfError, match="gt_sizes has 2 values, so iters needs as many"):
        start(*STAGES, "datasets:train:gt_sizes=[8, 16]")


class Numbers:
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return {"gt": torch.rand(())}  # seeded by its position, so it names that


def served(stages, done, total, rank=0, processes=1):
    section = {"iters": [steps for steps, _ in stages], "mini_batch_sizes": [batch for _, batch in stages]}
    sets = {"train": LoaderSettings(type="Numbers", num_worker_per_gpu=0, **section)}
    stream = stream_from({"train": Numbers()}, sets, Course(0, total, rank, processes), {"iter": done})
    epochs = range(stream.first_epoch, stream.last_epoch + 1)
    return [batch["gt"].tolist() for epoch in epochs for batch in (stream.set_epoch(epoch) or stream)]


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=4), st.integers(0, 12))
def test_stages_use_every_sample_once_from_any_step_and_on_any_ranks(stages, done):
    whole = served([(steps, 2 * batch) for steps, batch in stages], 0, 12)
    expected = [2 * batch for steps, batch in stages for _ in range(steps)] + [2 * stages[-1][1]] * 12
    assert [len(batch) for batch in whole] == expected[:12]
    samples = [sample for batch in whole for sample in batch]
    assert samples == served([(1, len(samples))], 0, 1)[0]
    halves = zip(*(served(stages, done, 12, rank, 2) for rank in (0, 1)), strict=True)
    assert [first + second for first, second in halves] == whole[done:]


def test_a_stage_may_shrink_the_images_and_freeze_batch_norm_for_a_batch_of_one(shapes):
    stages = [f"datasets:train:{x}" for x in ("iters=[2, 2]", "mini_batch_sizes=[2, 1]", "image_scales=[0.5, 1]")]
    stages += ["val=~", "logger:save_checkpoint_freq=1", "train:zero_init=['heads.*']"]
    with pytest.raises(CasdyfError, match=r"needs 2 or more images.*frozen_batch_norm"):
        train(*stages)
    stages.append("datasets:train:frozen_batch_norm=[false, true]")
    train(*stages, "name=unbroken")
    files = saved(RUN.with_name("unbroken"))
    first, second, last = (files[f"net_g_{step}.pth"]["params"] for step in (1, 2, 4))
    assert first["heads.0.weight"].abs().max() <= 4e-4  # one step of Adam from zero
    norm = "encoders.0.global_fusion.norm"
    assert not torch.equal(first[f"{norm}.running_var"], second[f"{norm}.running_var"])
    assert torch.equal(second[f"{norm}.running_var"], last[f"{norm}.running_var"])
    assert not torch.equal(second[f"{norm}.weight"], last[f"{norm}.weight"])
    train(*stages, "path:resume_state=experiments/unbroken/training_states/3.state")
    assert_identical(saved()["net_g_4.pth"], files["net_g_4.pth"])


def test_a_later_crop_that_a_foreign_network_cannot_take_is_refused_before_the_run():
    network = "network_g={type: RRDBNet, num_in_ch: 3, num_out_ch: 3, scale: 1, num_feat: 4, num_block: 1}"
    with pytest.raises(CasdyfError, match=r"gt_sizes: RRDBNet trains on multiples of 4, from 4 up, not 2×2"):
        start(network, "datasets:train:iters=[2, 2]", "datasets:train:gt_sizes=[16, 2]")
    assert not RUN.exists()
