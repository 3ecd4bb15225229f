"""Resuming from the newest state, an earlier one or another run's overwrites nothing."""

import shutil
from pathlib import Path

import pytest
from support import RUN, assert_identical, cut_off, load, tiny_checkpoint
from tiny_runs import archives, assert_same_run, contents, resume, saved, start, step_of

from casdyf_basicsr.utils.errors import CasdyfError

EVERY_SAVE = "val:val_freq=2"  # and the score rises with every step


def from_step(step, run=RUN):
    return f"path:resume_state={run}/training_states/{step}.state"


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    file = load(path)
    stored = file["params"]["conv_first.weight"] if "params" in file else file["update"]["optimizer"][0]["exp_avg"]
    content[content.index(stored.numpy().tobytes())] ^= 0xFF
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [cut_off, flip_a_byte, Path.unlink])
@pytest.mark.parametrize("file", ["models/net_g_8.pth", "training_states/8.state"])
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(damage, file, log):
    start("manual_seed=~")
    unbroken = load(RUN / "models/net_g_8.pth")["params"]
    damage(RUN / file)
    resume("manual_seed=~")
    assert "Resuming training from epoch: 1, iter: 6" in log.text
    assert "Falling back" in log.text or (damage, file[-5:]) == (Path.unlink, "state")
    assert_identical(load(RUN / "models/net_g_8.pth")["params"], unbroken)


def test_with_every_checkpoint_damaged_it_does_not_start_again():
    start("train:total_iter=2")
    cut_off(RUN / "training_states/2.state")
    with pytest.raises(CasdyfError, match=r"No checkpoint .* can be resumed.*2\.state"):
        resume()
    assert not archives()


def test_a_finished_run_extends_and_is_pruned_only_on_request(log):
    start()
    with pytest.raises(CasdyfError, match=r"past train\.total_iter"):
        resume("train:total_iter=6")
    resume()
    assert "ended at step 8, so nothing is trained" in log.text
    resume("train:total_iter=11")
    assert len(list((RUN / "training_states").iterdir())) == 6
    resume("train:total_iter=12", "logger:keep_checkpoints=2")
    assert {path.stem.removeprefix("net_g_") for path in RUN.glob("*/*.*")} == {"11", "12", "best", "latest"}
    assert not archives()


def test_another_runs_state_moves_this_names_folder_aside():
    start("name=a")
    start("manual_seed=1")
    first, second = contents("experiments/a"), contents(RUN)
    start(from_step(6, "experiments/a"))
    assert contents("experiments/a") == first
    assert [contents(folder) for folder in archives()] == [second]
    assert_same_run("a", 8)
    assert not (RUN / "training_states/2.state").exists()


def test_a_branch_takes_along_the_best_weights_up_to_its_state():
    start("name=a", "val:metrics:psnr:better=lower")
    start(from_step(6, "experiments/a"), "val:metrics:psnr:better=lower")
    assert step_of("best") == 4
    assert_same_run("a", 8)


def test_a_rollback_sets_the_later_steps_aside_and_can_be_undone():
    start(EVERY_SAVE, "train:total_iter=10", "val:save_img=true")
    shutil.copytree(RUN, RUN.with_name("unbroken"))
    before = contents(RUN)
    assert step_of("best") == 10

    start(EVERY_SAVE, from_step(2, RUN.absolute()), "train:total_iter=4", "train:optim_g:lr=1e-5")
    (aside,) = archives()
    moved, stayed = contents(aside), contents(RUN)
    for file, content in before.items():
        assert content in (moved.get(file), stayed.get(file)), file
    assert {path.name for path in (RUN / "training_states").iterdir()} == {"2.state", "4.state"}
    assert (step_of("latest"), step_of("best"), step_of("best", aside)) == (4, 4, 10)

    resume(EVERY_SAVE, "train:total_iter=5")
    assert step_of("latest") == 5
    start(EVERY_SAVE, from_step(10, aside), "train:total_iter=10")
    for file in (Path("models/net_g_latest.pth"), Path("models/net_g_best.pth")):
        assert_identical(load(RUN / file)["params"], load(RUN.with_name("unbroken") / file)["params"])


def test_a_rollback_brings_back_the_best_weights_of_its_time():
    start(EVERY_SAVE)
    start("val=~", from_step(6), "train:total_iter=6")
    assert (step_of("latest"), step_of("best")) == (6, 4)  # 6 was saved before it was validated
    assert_identical(load(RUN / "models/net_g_best.pth")["params"], load(RUN / "models/net_g_4.pth")["params"])


def test_after_a_crash_a_best_that_is_newer_than_the_state_is_not_replaced_by_a_worse_one():
    start("val:val_freq=1", "logger:save_checkpoint_freq=4")
    for file in ("training_states/8.state", "models/net_g_8.pth"):  # as if killed between validating and saving
        (RUN / file).unlink()
    best = (RUN / "models/net_g_best.pth").read_bytes()
    resume("val:val_freq=1", "train:optim_g:lr=1e-5", "train:total_iter=6")
    assert (RUN / "models/net_g_best.pth").read_bytes() == best
    assert load(RUN / "training_states/6.state")["best"]["SOTS-indoor"]["psnr"]["iter"] == 8


@pytest.mark.parametrize(
    "change",
    [
        "val:metrics:psnr:better=higher",
        "val:metrics={ssim: {type: calculate_dehaze_ssim}, psnr: {type: calculate_dehaze_psnr, better: lower}}",
        "datasets:val:name=renamed",
    ],
)
def test_when_best_comes_to_mean_something_else_the_old_best_is_kept_beside_it(change):
    falling = "val:metrics:psnr:better=lower"
    start(falling)
    best = (RUN / "models/net_g_best.pth").read_bytes()
    resume(falling, change, "train:total_iter=9")
    assert (RUN / "models/net_g_best_4.pth").read_bytes() == best
    assert step_of("best") >= 8
    resume(falling, change, "train:total_iter=10")
    assert not archives()


def test_a_second_metric_leaves_the_best_as_it_is():
    start("val:metrics:psnr:better=lower")
    resume("val:metrics:psnr:better=lower", "val:metrics:ssim={type: calculate_dehaze_ssim}", "train:total_iter=9")
    assert [path.name for path in RUN.glob("models/net_g_best*")] == ["net_g_best.pth"]
    assert step_of("best") == 4


def test_a_state_deep_in_the_runs_own_folder_is_not_moved_away():
    start()
    shutil.copytree(RUN, "copy")
    shutil.move("copy", RUN / "backup")
    with pytest.raises(CasdyfError, match="which a new run moves aside"):
        start(from_step(2, RUN / "backup"))
    assert not archives()


@pytest.mark.parametrize("checkpoint", ["net_g_4.pth", "renamed.pth"])
def test_a_state_and_its_checkpoint_resume_from_any_folder(checkpoint):
    start("name=a", "val=~")
    Path("sent").mkdir()
    shutil.copy("experiments/a/training_states/4.state", "sent")
    state = "val=~", "path:resume_state=sent/4.state"
    with pytest.raises(CasdyfError, match=r"sent/4\.state needs .* Put net_g_4\.pth beside it"):
        start(*state, "path:pretrain_network_g=experiments/a/models/net_g_2.pth")
    shutil.copy("experiments/a/models/net_g_4.pth", f"sent/{checkpoint}")
    start(*state, f"path:pretrain_network_g=sent/{checkpoint}")
    assert_identical(saved()["net_g_8.pth"], saved(RUN.with_name("a"))["net_g_8.pth"])


def test_a_named_state_takes_a_new_teacher_and_keeps_it(own):
    for name in ("old", "new"):
        tiny_checkpoint(f"{name}.pth", num_rmb=0, branching="split")
    taught = own(), "val=~", "network_teacher={type: CasDyFNet}"
    start(*taught, "path:pretrain_network_teacher=old.pth", "train:total_iter=2")
    start(*taught, "path:pretrain_network_teacher=new.pth", "train:total_iter=4", from_step(2))
    resume(*taught, "path:pretrain_network_teacher=new.pth")
    assert_identical(saved()["net_teacher_8.pth"]["params"], load("new.pth")["params"])


def test_pretrained_weights_that_a_named_state_would_override_are_refused():
    start("val=~")
    before = contents(RUN)
    with pytest.raises(CasdyfError, match=r"pretrain_network_g: .*net_g_2\.pth would have no effect"):
        start("val=~", from_step(4), f"path:pretrain_network_g={RUN}/models/net_g_2.pth")
    assert contents(RUN) == before
    start("val=~", from_step(4), f"path:pretrain_network_g={RUN}/models/net_g_4.pth")  # as BasicSR's users write it
    assert step_of("latest") == 8
