"""--auto_resume continues an experiment, and no other."""

import shlex
import shutil
from pathlib import Path

import pytest
import torch
from jobs import Job, run_to_the_end
from support import QUICK, RUN, TRAIN_ITS, casdyf, load, save, scene, train
from tiny_runs import CHEAP, RESUME, archives, contents, resume, start, step_of

from casdyf_basicsr.models import DehazeModel
from casdyf_basicsr.utils.errors import CasdyfError

SHORT = "train:total_iter=2"


def refusal(*overrides, **settings):
    before = contents("experiments")
    with pytest.raises(CasdyfError, match="holds another experiment") as error:
        resume(*overrides, **settings)
    assert contents("experiments") == before
    return str(error.value)


def test_what_makes_another_experiment_is_refused_with_both_values():
    start(SHORT)
    shutil.copy(RUN / "models/net_g_2.pth", "other.pth")
    cases = {
        "network_g:num_block=2": "network_g.num_block was 1, and is now 2",
        "network_g:img_range=1": "network_g.img_range was 255.0, and is now 1",
        "train:pixel_opt={type: L1Loss}": "train.pixel_opt.type was MultiScaleFrequencyLoss, and is now L1Loss",
        "train:pixel_opt:frequency_weight=0": "train.pixel_opt.frequency_weight was 0.1, and is now 0",
        "train:edge_opt={type: L1Loss}": 'train.edge_opt was not set, and is now {"type": "L1Loss"}',
        "train:optim_g:weight_decay=0.1": "train.optim_g.weight_decay was 0.0, and is now 0.1",
        "manual_seed=5": "manual_seed was 0, and is now 5",
        "datasets:train:batch_size_per_gpu=4": "datasets.train.batch_size_per_gpu × processes was 2, and is now 4",
        "datasets:train:gt_size=24": "datasets.train.gt_size was [16, 16], and is now [24, 24]",
        "datasets:train:split=first_2": "datasets.train was 10 images (",
        "datasets:val:split=first_2": "datasets.val was 3 images (",
        "path:pretrain_network_g=other.pth": "path.pretrain_network_g was not set, and is now other.pth",
    }
    for override, message in cases.items():
        assert message in refusal(override)


def test_a_child_that_forgets_its_name_is_told_both_ways_on(log):
    start(SHORT)
    Path("child.yml").write_text(f"_base_: {TRAIN_ITS}\ntrain:\n  pixel_opt:\n    loss_weight: 2\n")
    message = refusal(SHORT, opt="child.yml")
    assert "--force_yml name=OTHER" in message
    start("train:total_iter=4", shlex.split(message.splitlines()[-1])[-1], opt="child.yml")
    assert "train.pixel_opt.loss_weight was 1.0, and is now 2" in log.text
    resume(opt="child.yml")
    assert step_of("latest") == 8
    assert "loss_weight was 2, and is now 1.0" in refusal()


@pytest.mark.parametrize(("key", "folder"), [("train", "datasets/ITS/hazy"), ("val", "datasets/SOTS/indoor/hazy")])
def test_other_images_in_the_same_place_are_another_experiment(key, folder):
    start(SHORT)
    first = min(Path(folder).iterdir())
    renamed = first.rename(first.with_name(first.name.replace("_1", "_0")))
    assert f"datasets.{key} was" in (message := refusal())
    assert "with other names" in message
    save(renamed.rename(first), scene(99, 22, 30))
    assert "the same names and other content" in refusal()


def test_the_means_may_change_and_the_images_may_move(log):
    start(SHORT)
    Path("datasets").rename("moved")
    for side in ("hazy", "clear"):
        casdyf("lmdb", f"moved/ITS/{side}")
    resume(
        "datasets:train:dataroot_lq=moved/ITS/hazy.lmdb",
        "datasets:train:dataroot_gt=moved/ITS/clear.lmdb",
        "datasets:train:io_backend:type=lmdb",
        "datasets:train:name=renamed",
        "datasets:train:num_worker_per_gpu=1",
        "datasets:val:dataroot_lq=moved/SOTS/indoor/hazy",
        "datasets:val:dataroot_gt=moved/SOTS/indoor/gt",
        "datasets:val:keep_decoded=true",
        "network_g:res_scale=1",  # defaults, now spelt out or left out
        "train:pixel_opt={type: MultiScaleFrequencyLoss}",
        "manual_seed=~",
        "train:optim_g:lr=1e-3",
        "train:scheduler={type: MultiStepLR, milestones: [3]}",
        "train:precision=bf16",
        "train:micro_batches=2",
        "train:recompute=true",
        "train:cuda_graph=false",
        "train:sync_batch_norm=true",
        "logger:print_freq=3",
        "val:val_freq=3",
    )
    assert step_of("latest") == 8
    assert "Changed at step 2: train.optim_g.lr was 0.0004, and is now 0.001." in log.text
    assert not archives()


@pytest.mark.slow
def test_the_whole_batch_counts_however_many_processes_share_it():
    start(SHORT)
    with Job(2, *CHEAP) as job:
        assert job.end() == [1, 1]
    assert "batch_size_per_gpu × processes was 2, and is now 4" in job.output
    run_to_the_end(2, *CHEAP, "datasets:train:batch_size_per_gpu=1")
    assert load(RUN / "training_states/8.state")["position"] == 16


def advice_in(message):
    (line,) = [line for line in message.splitlines() if line.startswith("To continue it as it was")]
    return shlex.split(line.partition("--force_yml")[2])


def test_the_refusal_gives_the_settings_that_continue_the_run():
    start(SHORT)
    edits = "train:pixel_opt={type: L1Loss}", "train:edge_opt={type: L1Loss}", "datasets:train:use_hflip=false"
    edits += "train:optim_g:eps=1e-6", "datasets:train:gt_size=24"
    resume(*edits, *advice_in(refusal(*edits)))
    assert step_of("latest") == 8


def test_micro_batches_may_not_change_what_batch_norm_sees():
    four = "datasets:train:batch_size_per_gpu=4", "val=~"
    train(*four, SHORT)
    with pytest.raises(CasdyfError, match=r"was 4 \(train.micro_batches: 1.*now 2 \(train.micro_batches: 2") as error:
        train(*four, "train:micro_batches=2", flags=RESUME)
    assert "train:micro_batches=1" in advice_in(str(error.value))
    train(*four, "train:sync_batch_norm=true", flags=RESUME)  # with one rank it changes nothing
    assert step_of("latest") == 4


@pytest.mark.slow
def test_ranks_may_not_change_what_batch_norm_sees():
    two_of_2 = [*QUICK, "val=~", "logger:use_tb_logger=false"]
    train(*two_of_2, SHORT, "datasets:train:batch_size_per_gpu=4")
    with Job(2, *two_of_2, "train:sync_batch_norm=false") as job:
        assert job.end() == [1, 1]
    assert "and is now 2 (train.micro_batches: 1, train.sync_batch_norm: false, ranks: 2)" in job.output
    assert "train:sync_batch_norm=true" in job.output
    run_to_the_end(2, *two_of_2)
    assert step_of("latest") == 4


def test_a_fine_tune_resumes_without_its_pretrained_file_but_not_from_another():
    start(SHORT, "name=first", "network_g:img_range=1")
    for name in ("start.pth", "moved.pth"):
        shutil.copy("experiments/first/models/net_g_2.pth", name)
    start(SHORT, "path:pretrain_network_g=start.pth")
    Path("start.pth").unlink()
    torch.save(load("moved.pth") | {"iter": 3}, "other.pth")
    assert "was start.pth, and is now other.pth" in refusal("path:pretrain_network_g=other.pth")
    resume("train:total_iter=3", "path:pretrain_network_g=moved.pth")
    resume("train:total_iter=4", "path:pretrain_network_g=start.pth", "network_g:img_range=1")
    resume("path:pretrain_network_g=start.pth", "network_g=~")
    assert load(RUN / "models/net_g_8.pth")["network"]["img_range"] == 1


def stock_set(key, root="stock"):
    return (
        f"datasets:{key}={{type: PairedImageDataset, name: {key}, dataroot_lq: {root}/lq, dataroot_gt: {root}/gt, "
        "io_backend: {type: disk}, gt_size: 16, use_hflip: true, use_rot: true, batch_size_per_gpu: 2, "
        "num_worker_per_gpu: 0}"
    )


def test_basicsrs_own_sets_are_opened_before_a_run_is_moved_aside_and_known_again():
    for side in ("lq", "gt"):
        shutil.copytree("datasets/ITS/clear", f"stock/{side}")
    start(SHORT, stock_set("train"))
    with pytest.raises(CasdyfError, match=r"(?s)2 faults.*datasets\.train: .*nowhere.*datasets\.val: .*nowhere"):
        start(stock_set("train", "nowhere"), stock_set("val", "nowhere"))
    with pytest.raises(CasdyfError, match=r"datasets\.train: PairedImageDataset cannot read it: .*smaller than patch"):
        start(stock_set("train"), "datasets:train:gt_size=64")
    assert not archives()

    Path("stock").rename("moved")
    resume(stock_set("train", "moved"), "train:total_iter=3")
    save("moved/lq/1.png", scene(99))
    assert "other content" in refusal(stock_set("train", "moved"))


def test_other_depth_maps_or_none_are_another_experiment():
    for folder, seed in (("depth", 0), ("moved", 0), ("other", 9)):
        for number in range(1, 6):
            save(f"{folder}/{number}.png", scene(seed + number)[..., 0])
    photos = "{type: SyntheticHazeDataset, dataroot_gt: datasets/ITS/clear, gt_size: 16, num_worker_per_gpu: 0}"
    photos, depth = f"datasets:train={photos}", "datasets:train:dataroot_depth="
    start(SHORT, photos, f"{depth}depth")
    assert "with other depth maps" in refusal(photos, f"{depth}other")
    assert "dataroot_depth was depth, and is now not set" in refusal(photos)
    resume(photos, f"{depth}moved")
    assert step_of("latest") == 8


def test_a_key_that_a_new_version_adds_to_a_model_is_no_change(own):
    class Settings(DehazeModel.Settings):
        added: float = 2

    start(SHORT, own())
    resume(own(Settings=Settings))
    assert step_of("latest") == 8
