"""MeanTeacherModel: its shipped option files, exact resuming, and the guards against collapse."""

import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
from basicsr.utils.registry import ARCH_REGISTRY
from jobs import PAUSE, Job, run_to_the_end
from support import (
    RUN,
    TINY_RUN,
    assert_identical,
    hazed,
    load,
    read_csv,
    save,
    scene,
    shell,
    tiny_checkpoint,
    train,
    write_its,
)
from tiny_runs import OFTEN, QUIET, saved, start
from torch import nn

from casdyf_basicsr.config import SHIPPED
from casdyf_basicsr.data import PairedHazeDataset
from casdyf_basicsr.models.mean_teacher_model import MeanTeacherSettings, disturbed, guarded
from casdyf_basicsr.utils.errors import CasdyfError

REAL = "datasets:train_real={type: PairedHazeDataset, dataroot_lq: datasets/hazy_photos, gt_size: 16}"
SHORT = [*TINY_RUN, *OFTEN, *QUIET, "val=~", "datasets:val=~", "train:total_iter=5", "train:warmup_iter=-1"]
SMALL_REAL = ["datasets:train_real:gt_size=24", "datasets:train_real:batch_size_per_gpu=2"]
UNGUARDED = ["train:min_label_contrast=0", "train:min_label_brightness=0", "train:max_label_crushed=1"]


@pytest.fixture(autouse=True)
def _data(_isolated):
    write_its()
    for number in range(5):
        save(f"datasets/hazy_photos/{number}.jpg", hazed(scene(number + 10, 20 + 9 * number, 40)))
    shutil.copytree("datasets/ITS/clear", "datasets/clear_photos")


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["photo", "casdyf"])
def test_the_shipped_files_resume_exactly_after_a_kill(name, ranks, tmp_path):
    (tmp_path / "pause.py").write_text(PAUSE.format(file="4.state"))
    overrides, opt = [*SHORT, *SMALL_REAL, "name=casdyf_its"], str(SHIPPED / f"adapt_{name}.yml")
    if name == "casdyf":
        overrides += [f"path:pretrain_network_g={tiny_checkpoint(num_rmb=0, branching='split')}", *UNGUARDED]
        overrides += ["datasets:train:dataroot_lq=datasets/ITS/hazy", "datasets:train:dataroot_gt=datasets/ITS/clear"]
    run_to_the_end(ranks, *overrides, "name=unbroken", opt=opt)
    with Job(ranks, *overrides, "custom_imports:imports=[pause]", opt=opt) as job:
        job.wait_for("Paused.")
    run_to_the_end(ranks, *overrides, opt=opt)
    assert_identical(files := saved(), saved(RUN.with_name("unbroken")))
    assert (files["5.state"]["position_real"], files["5.state"]["update"]["skipped"]) == (10 * ranks, 0)
    assert any(float(line.split("l_real: ")[1].split()[0]) for line in job.output.splitlines() if "l_real: " in line)


class Stretch(nn.Module):
    """Takes out an even white veil. It starts as the identity."""

    def __init__(self, gain=1.0):
        super().__init__()
        self.gain, self.lift = nn.Parameter(torch.tensor(gain)), nn.Parameter(torch.tensor(0.0))

    def forward(self, hazy):
        return 1 + (hazy - 1) * self.gain + self.lift


def stretch_after(monkeypatch, gain, *overrides):
    """Trains on the pseudo-labels alone, and returns the teacher."""
    monkeypatch.setitem(ARCH_REGISTRY._obj_map, "Stretch", Stretch)
    start(
        *("model_type=MeanTeacherModel", REAL, f"network_g={{type: Stretch, gain: {gain}}}", "val=~"),
        *("train:pixel_opt={type: L1Loss, loss_weight: 0}", "train:clip_grad_norm=~", "train:optim_g:lr=0.03"),
        *("train:ema_decay=0.5", "train:total_iter=80", "logger:save_checkpoint_freq=80", "logger:print_freq=80"),
        *overrides,
    )
    (teacher := Stretch()).load_state_dict(load(RUN / "models/net_g_latest.pth")["params_ema"])
    return teacher.requires_grad_(False)


@pytest.mark.slow
def test_a_teacher_grows_darker_each_round_unless_it_is_guarded(monkeypatch):
    photos = torch.stack([torch.from_numpy(hazed(scene(number + 10))) / 255 for number in range(5)])
    start_share = Stretch(1.1)(photos).mean() / photos.mean()
    free, held = (stretch_after(monkeypatch, 1.1, *UNGUARDED, f"train:min_label_brightness={x}") for x in (0, 0.95))
    assert free(photos).mean() / photos.mean() < start_share - 0.05
    assert held(photos).mean() / photos.mean() > start_share - 0.02 and held.gain > 1.1


@pytest.mark.slow
def test_a_teacher_that_does_nothing_does_not_hold_the_student_back(monkeypatch):
    pairs = "train:pixel_opt:loss_weight=0.1", "train:ema_decay=0.9999", "train:added_haze=0"
    gains = []
    for guards in (UNGUARDED, []):
        stretch_after(monkeypatch, 1.0, *pairs, *guards)
        gains.append(load(RUN / "models/net_g_latest.pth")["params"]["gain"])
    assert gains[0] < 1.05 and gains[1] > 1.3


def test_only_labels_that_are_clearer_are_kept_and_dark_ones_are_brightened():
    torch.manual_seed(0)
    clear = torch.from_numpy(scene(1, 128, 128)).permute(2, 0, 1) / 255
    photo = 0.5 * clear + 0.4
    noisy, flat, crushed = photo + 0.05 * torch.randn_like(photo), photo * 0 + 0.6, (2 * clear - 0.9).relu()
    results = torch.stack([clear.sqrt(), clear**1.5, photo, noisy, flat, crushed]).clamp(0, 1)
    labels, kept = guarded(
        results, photo.expand_as(results), MeanTeacherSettings(total_iter=1, min_label_brightness=0.85)
    )
    assert kept.tolist() == [1, 1, 0, 0, 0, 0]
    assert torch.equal(labels[0], results[0]) and results[1].mean() < 0.7 * photo.mean()
    assert abs(labels[1].mean() - 0.85 * photo.mean()) < 1e-3


@pytest.mark.parametrize("size", [(3, 5), (16, 16), (37, 50)])
def test_the_students_copy_is_hazier_and_any_photo_stays_finite(size):
    torch.manual_seed(0)
    photos = torch.cat([torch.rand(6, 3, *size), torch.zeros(1, 3, *size), torch.ones(1, 3, *size)])
    settings = MeanTeacherSettings(total_iter=1, added_haze=0.9)
    copies = disturbed(photos, settings)
    assert (copies.std((2, 3))[:6] < photos.std((2, 3))[:6]).all() and torch.equal(copies[6:], photos[6:])
    torch.testing.assert_close(copies.mean((1, 2, 3)), photos.mean((1, 2, 3)), atol=1e-3, rtol=0)
    assert guarded(copies, photos, settings)[0].isfinite().all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], r"datasets\.train_real: MeanTeacherModel needs it"),
        ([REAL, "train:ema_decay=0"], r"train\.ema_decay: .*greater than 0"),
        ([REAL, "train:real_wieght=2"], "did you mean 'real_weight'"),
        ([REAL, "datasets:train_real:batch_size_per_gpu=1"], r"train_real\.batch_size_per_gpu: CasDyFNet needs 2"),
    ],
)
def test_bad_options_are_named_before_any_folder_is_made(overrides, message):
    with pytest.raises(CasdyfError, match=message):
        train("model_type=MeanTeacherModel", "train:ema_decay=0.9", *overrides)
    assert not RUN.exists()


def test_crop_share_gives_resized_views_that_stay_paired():
    ramp = np.linspace(0, 255, 200).astype(np.uint8)[None, :, None].repeat(90, 0).repeat(3, 2)
    for side in ("hazy", "clear"):
        save(f"{side}/1.png", ramp)
    dataset = PairedHazeDataset({"dataroot_lq": "hazy", "dataroot_gt": "clear", "gt_size": [8, 40], "crop_share": 0.5})
    random.seed(0)
    items = [dataset[0] for _ in range(30)]
    assert all(x["lq"].shape == (3, 8, 40) and torch.equal(x["lq"], x["gt"]) for x in items)
    shares = [x["lq"].max() - x["lq"].min() for x in items]
    assert 0.47 < min(shares) < 0.6 and max(shares) > 0.9


@pytest.mark.slow
def test_the_split_keeps_a_scenes_crops_and_mirror_images_together():
    for number, photo in enumerate([skimage.data.coffee(), skimage.data.rocket(), skimage.data.chelsea()]):
        for name, view in {"whole": photo, "crop": photo[40:, 90:], "mirror": photo[:-30, :50:-1]}.items():
            save(f"photos/{number}_{name}.jpg", hazed(view))
    script = Path(__file__).parents[2] / "scripts/split_by_scene.py"
    assert "9 photos of 3 scenes" in shell(sys.executable, script, "photos", "halves", "--one-each")
    assert len({(row["photo"][0], row["scene"], row["half"]) for row in read_csv("halves/scenes.csv")}) == 3
    assert [len(list(Path("halves", half).iterdir())) for half in "ab"] == [2, 1]
