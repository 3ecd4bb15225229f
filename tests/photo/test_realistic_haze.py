"""The haze for real photos, and the recipe that trains on it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import SHIPPED, assert_identical, load, save, scene, train, write_its

from casdyf_basicsr import load_network
from casdyf_basicsr.data import SyntheticHazeDataset
from casdyf_basicsr.photo.haze.scenes import prepare_scene
from casdyf_basicsr.utils.errors import CasdyfError

REALISTIC = {"dataroot_gt": "clear", "haze": "realistic", "gt_size": [24, 32], "phase": "val"}


def landscape(seed, height=90, width=120):
    """Blue sky over the top third, and rough ground."""
    image = np.random.default_rng(seed).integers(0, 140, (height, width, 3), np.uint8)
    image[: height // 3] = 120, 170, 230
    return image


def test_the_sky_is_found():
    sky = prepare_scene(landscape(0), None, 120).pixels[..., 3]
    assert sky[:29].min() > 250
    assert sky[32:].mean() < 3


def test_samples_of_any_photo_are_valid_varied_and_repeatable():
    save("clear/view.jpg", landscape(0, 600, 900))
    save("clear/deep grey.png", scene(1)[..., 0] * np.uint16(257))
    save("clear/dot.png", scene(2, 1, 1))
    save("clear/black strip.png", np.zeros((2, 900, 3), np.uint8))
    dataset = SyntheticHazeDataset(REALISTIC | {"hazes_per_image": 100})
    hazy, clear = (torch.stack([dataset[index][key] for index in range(400)]) for key in ("lq", "gt"))
    for images in (hazy, clear):
        assert (images.shape, images.dtype) == ((400, 3, 24, 32), torch.float32)
        assert 0 <= images.min() <= images.max() <= 1
    assert_identical(SyntheticHazeDataset(dataset.opt)[333]["lq"], hazy[333])

    hazy, clear = hazy[300:], clear[300:]  # the view's
    veils = (hazy - clear).mean((2, 3))
    assert 5 < (veils.abs().amax(1) < 0.004).sum() < 25  # some have no haze
    assert (veils.mean(1) > 0.05).sum() > 50
    assert (veils[:, 2] - veils[:, 0]).std() > 0.005  # and some a tint


def test_a_depth_map_places_the_haze():
    save("clear/a.png", landscape(0)[30:])
    save("depth/a.png", np.where(np.arange(60)[:, None] < 30, 0, 255).astype(np.uint8).repeat(120, 1))
    dataset = SyntheticHazeDataset(REALISTIC | {"dataroot_depth": "depth", "hazes_per_image": 40})
    veil = torch.stack([item["lq"] - item["gt"] for item in map(dataset.__getitem__, range(40))]).mean((0, 1, 3))
    assert veil[-1] > veil[0] + 0.1


def test_it_needs_a_size():
    save("clear/a.png", scene(0))
    with pytest.raises(CasdyfError, match="realistic needs gt_size"):
        SyntheticHazeDataset(REALISTIC | {"gt_size": None})


@pytest.mark.slow
def test_the_shipped_recipe_trains_on_a_folder_of_photos():
    for number in range(6):
        save(f"datasets/clear_photos/{number}.jpg", landscape(number))
    small = ["datasets:train:batch_size_per_gpu=2", "datasets:val:hazes_per_image=1"]
    short = ["num_gpu=0", "train:total_iter=2", "train:warmup_iter=1", "logger:use_tb_logger=false"]
    train(*small, *short, opt=SHIPPED / "train_casdyf_photo.yml", base=[])
    assert load("experiments/casdyf_photo/models/net_g_latest.pth")["params"]["fine.weight"].any()


@pytest.mark.slow
def test_the_shipped_weights_are_fine_tuned_on_pairs():
    write_its()
    Path("mine.yml").write_text(
        f"""
        _base_: {SHIPPED / "train_casdyf_photo.yml"}
        name: mine
        datasets:
          _delete_: true
          train:
            type: PairedHazeDataset
            dataroot_lq: datasets/ITS/hazy
            dataroot_gt: datasets/ITS/clear
            gt_size: [24, 32]
            batch_size_per_gpu: 2
            num_worker_per_gpu: 0
        path: {{pretrain_network_g: photo}}
        train: {{total_iter: 2, warmup_iter: 1, optim_g: {{lr: 1.0e-5}}}}
        """
    )
    train("num_gpu=0", "logger:use_tb_logger=false", opt="mine.yml", base=[])
    tuned = load("experiments/mine/models/net_g_latest.pth")["params"]["fine.weight"]
    assert 0 < (tuned - load_network("photo").fine.weight).abs().max() < 1e-4
